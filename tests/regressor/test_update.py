import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from tfmjax import TFMRegressor
from tfmjax.scores import crps


@pytest.mark.parametrize(("first", "second"), [(236, 238), (200, 202), (200, 238)])
def test_added_rows_score_as_a_new_fit_does_and_load_as_they_were(plain, bare, draw_rows, tmp_path, first, second):
    x, y = draw_rows(240, seed=5)
    model = bare(x[:first], y[:first]).update(x[first:second], y[first:second]).update(x[second:], y[second:])
    assert model.fit_.rows.appended.sum() == 240 - first and model.fit_report_["rows"] == 240
    found = model.predict_quantiles(plain.new_x)
    assert crps(found, plain.new_y).mean() < 1.02 * crps(bare(x, y).predict_quantiles(plain.new_x), plain.new_y).mean()
    model.save(tmp_path / "fit")
    assert_allclose(TFMRegressor.load(tmp_path / "fit").predict_quantiles(plain.new_x), found, atol=2e-3)


@pytest.mark.parametrize("rows", [3, 10])
def test_a_new_row_moves_the_forecast_at_its_place(plain, bare, rows):
    x, before = 0.5 * plain.new_x[:rows], plain.model.predict(0.5 * plain.new_x[:rows])
    assert (bare(plain.x, plain.y).update(x, before + 0.6).predict(x) > before + 0.01).all()


def test_many_rows_are_solved_for_again_with_what_the_recipe_learned(draw_rows):
    x, y = draw_rows(200, seed=5)
    model = TFMRegressor(views=1, folds=1).fit(x[:100], y[:100])
    learned = model.fit_report_["held_out"]
    model.update(x[100:], y[100:])
    assert model.fit_.rows.appended is None and len(model.fit_.ensemble.rows) == 200
    assert model.fit_report_["held_out"] == learned


def test_a_new_level_is_learned(bare):
    random = np.random.default_rng(0)
    frame = pd.DataFrame({"x": random.normal(size=130), "town": ["b", "c"] * 60 + ["a"] * 10})
    y = frame["x"] + frame["town"].map({"a": 3, "b": 0, "c": 1}) + 0.1 * random.normal(size=130)
    model = bare(frame[:120], y[:120]).update(frame[120:], y[120:])
    assert_allclose(model.predict(pd.DataFrame({"x": 0.0, "town": ["a", "b", "c"]})), [3, 0, 1], atol=0.3)


def test_bad_rows_leave_the_fit_as_it_was(plain, bare):
    model = bare(plain.x, plain.y)
    with pytest.raises(ValueError, match="finite numbers"):
        model.update(plain.new_x[:2], [1, np.nan])
    assert_array_equal(model.predict_quantiles(plain.new_x), plain.q)
    assert model.update(plain.new_x[:2], [0.5, 1e9]).fit_report_["set_aside"]["wild_values"][0]["row"] == 201


def test_new_rows_that_move_the_mean_of_the_target_do_not_shift_the_forecasts():
    x = np.random.default_rng(0).uniform(size=(260, 2))
    x[200:250, 0] = 0.9 + x[200:250, 0] / 10
    y = 10 * x[:, 0] + x[:, 1]
    model = TFMRegressor().fit(x[:200], y[:200]).update(x[200:250], y[200:250])
    assert_allclose(model.predict(x[250:]), y[250:], atol=0.02)
