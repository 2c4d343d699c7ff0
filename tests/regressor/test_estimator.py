import dataclasses
import pickle
import subprocess
import sys

import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.base import clone
from sklearn.model_selection import KFold, cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import check_estimator

from tfmjax import TFMRegressor, crls_scorer, crps_scorer, scores
from tfmjax.fit import TableSettings
from tfmjax.recipe import RecipeSettings


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.SkipTestWarning")
def test_the_checks_of_scikit_learn_pass(tiny_checkpoint):
    weights = {"check_sample_weight_equivalence_on_dense_data": "a weight is a precision, not a count of copies"}
    estimator = TFMRegressor(checkpoint=str(tiny_checkpoint), recipe=False)
    results = check_estimator(estimator, expected_failed_checks=weights, on_fail=None)
    assert {each["check_name"]: each["exception"] for each in results if each["status"] == "failed"} == {}


def test_the_parameters_are_the_settings_and_their_defaults():
    assert TFMRegressor().get_params() == dataclasses.asdict(TableSettings()) | dataclasses.asdict(RecipeSettings())
    assert repr(clone(TFMRegressor(bounds=(0, None)))) == "TFMRegressor(bounds=(0, None))"


def test_the_mean_and_the_interval_agree_with_the_quantiles(plain):
    assert_allclose(plain.model.predict(plain.new_x), plain.q.mean(axis=1), atol=0.01)
    assert_allclose(plain.model.predict_interval(plain.new_x, coverage=0.8), plain.q[:, [99, 899]])
    with pytest.raises(ValueError, match=r"coverage .* not 90"):
        plain.model.predict_interval(plain.new_x, coverage=90)


@pytest.mark.parametrize(("scorer", "score"), [(crps_scorer, scores.crps), (crls_scorer, scores.crls)])
def test_scorers_see_through_a_pipeline(plain, bare, scorer, score):
    folds, pipeline = KFold(3), make_pipeline(StandardScaler(), TFMRegressor(recipe=False))
    expected = [
        -score(bare(plain.x[train], plain.y[train]).predict_quantiles(plain.x[test]), plain.y[test]).mean()
        for train, test in folds.split(plain.x)
    ]
    assert_allclose(cross_val_score(pipeline, plain.x, plain.y, cv=folds, scoring=scorer), expected, rtol=1e-3)


def test_a_pickled_fit_forecasts_the_same(plain):
    assert_array_equal(pickle.loads(pickle.dumps(plain.model)).predict_quantiles(plain.new_x), plain.q)


def test_polars_is_as_good_as_numpy(plain, bare):
    model = bare(pl.DataFrame(plain.x, schema=list("abcd")), pl.Series(plain.y))
    assert_array_equal(model.predict_quantiles(pl.DataFrame(plain.new_x, schema=list("abcd"))), plain.q)
    assert model.feature_names_in_.tolist() == list("abcd")


def test_bounds_hold_in_the_far_tails_and_refuse_a_target_outside_them(plain, bare):
    share = np.clip(0.5 + plain.y / 4, 0, 1)
    extremes = bare(plain.x, share, bounds=(0, 1)).predict_quantiles(3 * plain.new_x, [1e-9, 1 - 1e-9])
    assert (extremes.min(), extremes.max()) == (0, 1)
    with pytest.raises(ValueError, match="outside bounds"):
        bare(plain.x, plain.y, bounds=(0, None))
    with pytest.raises(ValueError, match="bounds must be"):
        bare(plain.x, plain.y, bounds=(1, 0))


def test_imprecise_rows_count_for_less_when_weights_say_so(plain):
    noisy = np.arange(200) % 2 == 0
    y = plain.y + 3 * noisy * plain.new_x[:200, 3]
    errors = [
        np.abs(TFMRegressor(recipe=False).fit(plain.x, y, weights).predict(plain.new_x) - plain.new_y).mean()
        for weights in (None, np.where(noisy, 0.01, 1))
    ]
    assert errors[1] < errors[0]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"sample_weight": -np.ones(200)}, "sample_weight must hold finite numbers from 0 up"),
        ({"groups": [1, 2]}, "groups must hold one value for each of the 200 rows"),
        ({"time": "date"}, "no column 'date'"),
    ],
)
def test_bad_row_data_is_refused_by_name(plain, options, message):
    with pytest.raises(ValueError, match=message):
        TFMRegressor().fit(plain.x, plain.y, **options)


def test_importance_goes_to_the_columns_that_matter(plain, bare):
    frame = pd.DataFrame(plain.x, columns=["sine", "slope", "noise", "more_noise"]).assign(empty=np.nan)
    sine, slope, *rest = bare(frame, plain.y).feature_importances_
    assert slope > sine > 0.15
    assert max(rest) < 0.05
    assert sine + slope + sum(rest) == pytest.approx(1)


def test_importing_is_silent_light_and_leaves_jax_alone():
    program = """
import sys, jax
before = dict(jax.config.values)
import tfmjax.cli.predict
assert not {"sklearn", "skrub", "matplotlib", "polars", "onnxruntime"} & sys.modules.keys()
from tfmjax import TFMRegressor
assert before.items() <= jax.config.values.items()
"""
    done = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True)
    assert (done.returncode, done.stdout, done.stderr) == (0, "", "")
