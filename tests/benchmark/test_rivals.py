import sys
import types

import numpy as np
import pandas as pd
import pytest
from scipy import stats

from tfmjax.benchmark import rivals
from tfmjax.benchmark.contenders import contender
from tfmjax.benchmark.metrics import measure

LEVELS = np.arange(1, 1000) / 1000


class Spy(rivals.Rival):
    def _fit(self, x, y):
        pass

    def _quantiles(self, x):
        return x


@pytest.mark.parametrize(
    "specification",
    [
        "forest:trees=20",
        "catboost:iterations=25",
        "conformal:iterations=30",
        "tuned:iterations=30",
        "boosted:iterations=60",
        "ngboost:iterations=60",
    ],
)
def test_each_rival_beats_the_marginal(specification):
    model = contender(specification).build()
    pytest.importorskip(model.library)
    rng = np.random.default_rng(0)
    frame = pd.DataFrame({"x": rng.normal(size=200), "kind": rng.choice(["p", "q"], 200)})
    y = 1e4 * (frame["x"] + 3 * (frame["kind"] == "q") + 0.3 * rng.normal(size=200)).to_numpy()

    rival, marginal = (
        measure(each.fit(frame[:150], y[:150]).predict_quantiles(frame[150:]), y[150:])[0]["crps"]
        for each in (model, rivals.Marginal())
    )
    assert rival < 0.8 * marginal


def test_gaps_and_new_levels_are_filled_from_the_training_rows_alone():
    train = pd.DataFrame({"n": [1, 2, 9, np.nan], "word": ["b", "c", "c", None], "empty": np.nan})
    test = pd.DataFrame({"n": [np.nan, np.inf, 500], "word": [None, "a", "b"], "empty": np.nan})
    np.testing.assert_array_equal(
        Spy().fit(train, np.ones(4)).predict_quantiles(test), [[2, 1, 0], [2, 1, 0], [500, 0, 0]]
    )


def test_catboost_gets_categories_with_a_level_for_the_unknown():
    pytest.importorskip("catboost")
    frame = pd.DataFrame({"n": np.arange(40.0), "word": ["b", "c", "d", None] * 10})
    y = frame["word"].isna() * 10.0 + np.random.default_rng(0).normal(size=40) / 10
    with_levels, with_codes = (rivals.ConformalCatBoost(100, categories=flag).fit(frame, y) for flag in (True, False))
    assert [model.model_.get_cat_feature_indices() for model in (with_levels, with_codes)] == [[1], []]
    medians = with_levels.predict_quantiles(pd.DataFrame({"n": 5.0, "word": ["b", None, "new"]}))[:, 499]
    np.testing.assert_allclose(medians, [0, 10, 10], atol=2)


def test_the_tuned_rival_covers_both_the_quiet_and_the_noisy_rows():
    pytest.importorskip("catboost")
    rng = np.random.default_rng(0)
    frame = pd.DataFrame({"x": rng.normal(size=3000), "noisy": rng.integers(2, size=3000)})
    y = (frame["x"] + (0.3 + 2 * frame["noisy"]) * rng.normal(size=3000)).to_numpy()
    quantiles = rivals.TunedCatBoost(100).fit(frame[:600], y[:600]).predict_quantiles(frame[600:])
    covered = pd.Series((quantiles[:, 49] < y[600:]) & (y[600:] < quantiles[:, 949]))
    np.testing.assert_allclose(covered.groupby(frame["noisy"][600:].to_numpy()).mean(), 0.9, atol=0.07)


def test_99_quantiles_of_a_normal_extend_to_its_999():
    percentiles = stats.norm.ppf(np.arange(1, 100) / 100, 3, 2)
    np.testing.assert_allclose(rivals.from_percentiles(percentiles[None, ::-1])[0], stats.norm.ppf(LEVELS, 3, 2))


def test_tabicl_is_asked_for_all_999_levels(monkeypatch):
    class TabICLRegressor:
        def __init__(self, *, checkpoint_version, random_state):
            pass

        def fit(self, X, y):
            return self

        def predict(self, X, output_type, alphas):
            return {"quantiles": X + alphas}[output_type]

    monkeypatch.setitem(sys.modules, "tabicl", types.SimpleNamespace(TabICLRegressor=TabICLRegressor))
    frame = pd.DataFrame({"x": [0.0, 5.0]})
    np.testing.assert_allclose(rivals.TabICL().fit(frame, np.ones(2)).predict_quantiles(frame), [LEVELS, 5 + LEVELS])


def test_a_missing_library_stops_the_run_before_any_fold(run, monkeypatch, fits):
    monkeypatch.setitem(sys.modules, "quantile_forest", None)
    with pytest.raises(ValueError, match=r"pip install quantile-forest"):
        run("toy_models:Line", "forest")
    assert not fits
