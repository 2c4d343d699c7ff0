"""Tables past one exact solve, with that limit lowered so that they are quick."""

import dataclasses

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from tfmjax import TFMRegressor
from tfmjax.checkpoint import load_model
from tfmjax.inference import TrainingRows, local_experts, shapes, sparse_gp
from tfmjax.scores import crps


@pytest.fixture(autouse=True)
def small_experts(monkeypatch):
    monkeypatch.setattr(shapes, "EXACT_ROWS", 384)
    monkeypatch.setattr(shapes, "EXPERT_ROWS", 300)


def experts(model):
    return model.fit_.ensemble.experts


def test_every_row_informs_the_result(bare, draw_rows):
    x, y = draw_rows(700, seed=4)
    before = bare(x, y).predict(x)
    # Each nudged row must lift the forecast at its own place. A fit on a sample would miss half of them.
    for row in range(0, 700, 100):
        assert bare(x, y + (np.arange(700) == row)).predict(x[[row]])[0] > before[row]


def test_all_rows_beat_a_sample_where_the_target_has_fine_detail(bare):
    random = np.random.default_rng(0)
    x = random.random((1800, 2))
    y = np.sin(25 * x[:, 0]) * np.sin(25 * x[:, 1]) + 0.1 * random.normal(size=len(x))
    sample, whole = (bare(x[:rows], y[:rows]).predict_quantiles(x[1500:]) for rows in (300, 1500))
    assert crps(whole, y[1500:]).mean() < 0.7 * crps(sample, y[1500:]).mean()
    assert 0.83 < np.mean((whole[:, 49] < y[1500:]) & (y[1500:] < whole[:, 949])) < 0.97


def test_rows_that_no_expert_has_room_for_count_through_the_sparse_gp(bare, draw_rows, monkeypatch):
    monkeypatch.setattr(local_experts, "most_experts", lambda columns: 2)
    (x, y), (new_x, _) = draw_rows(6000, seed=0), draw_rows(300, seed=1)
    whole, sample = bare(x, y), bare(x[:384], y[:384])
    errors = [np.abs(model.predict(new_x) - np.sin(new_x[:, 0]) - new_x[:, 1]).mean() for model in (whole, sample)]
    assert len(experts(whole)) == 2
    assert errors[0] < 0.7 * errors[1]


def test_the_sparse_gps_left_out_mean_ignores_a_row_and_its_duplicates(draw_rows):
    x, y = draw_rows(700, seed=0)
    x[-3:], config = x[-1], load_model().config
    (first, left_out), (second, moved) = (
        sparse_gp.fit_sparse_gp(config, TrainingRows(x, np.zeros(4, bool), targets, np.ones(700)))
        for targets in (y, y + (np.arange(700) >= 697))
    )
    assert_allclose(moved(np.arange(697, 700)), left_out(np.arange(700))[-3:], atol=1e-6)
    assert second.mean(x[-1:]) > first.mean(x[-1:]) + 1e-3


def test_a_query_does_not_depend_on_the_others(bare, draw_rows):
    x, y = draw_rows(700, seed=4)
    model = bare(x, y)
    alone = np.vstack([model.predict_quantiles(row[None]) for row in x[:5] + 0.1])
    assert_allclose(alone, model.predict_quantiles(x + 0.1)[:5], atol=1e-3)


def test_an_expert_with_a_constant_target_is_forecast_exactly(bare, draw_rows):
    x, noise = draw_rows(1200, seed=2)
    x, y = x[:, :1], np.where(x[:, 0] > 0.8, 5 + noise, 0)
    quantiles = bare(x, y).predict_quantiles(np.array([[-1.5], [1.5]]))
    assert_array_equal(quantiles[0], 0)
    assert 3 < quantiles[1, 499] < 8


def test_a_few_distinct_rows_many_times_over_give_each_its_own_spread(bare):
    random = np.random.default_rng(0)
    x = random.integers(3, size=(1500, 1)) * 1.0
    quantiles = bare(x, 10 * x[:, 0] + (1 + x[:, 0]) * random.normal(size=1500)).predict_quantiles([[0], [1], [2]])
    assert_allclose(quantiles[:, 499], [0, 10, 20], atol=0.6)
    assert_allclose((quantiles[:, 840] - quantiles[:, 158]) / 2, [1, 2, 3], rtol=0.25)


def test_the_recipe_says_why_it_did_not_fine_tune_and_a_saved_fit_agrees(draw_rows, tmp_path):
    x, y = draw_rows(500, seed=3)
    model = TFMRegressor(folds=1).fit(x, y)
    assert "local experts" in model.fit_report_["finetune"]["skipped"]
    model.save(tmp_path / "fit")
    assert_array_equal(TFMRegressor.load(tmp_path / "fit").predict(x[:50]), model.predict(x[:50]))


def test_a_target_that_the_kernels_sample_finds_constant_is_still_forecast(bare, draw_rows):
    x = draw_rows(1200, seed=2)[0]
    unsampled = np.random.default_rng(0).permutation(1200)[-1]
    quantiles = bare(x, 1.0 * (np.arange(1200) == unsampled)).predict_quantiles(x[:50] + 0.1)
    assert np.isfinite(quantiles).all()
    assert_array_equal(quantiles[:, 499], 0)


def test_an_expert_with_a_poor_kernel_is_fitted_again_with_the_sparse_gps_kernel(bare, draw_rows, monkeypatch):
    (x, y), (new_x, new_y) = draw_rows(700, seed=0), draw_rows(300, seed=1)
    usual, read = crps(bare(x, y).predict_quantiles(new_x), new_y).mean(), local_experts.fit_expert

    def poor(model, rows, member, global_mean, updates=None, kernel_updates=0):
        blind = dataclasses.replace(rows, x=np.random.default_rng(0).normal(size=rows.x.shape))
        return read(model, rows if updates else blind, member, global_mean, updates=updates)

    monkeypatch.setattr(local_experts, "fit_expert", poor)
    model = bare(x, y)
    assert all(expert.cache.gp.scale.blend_gain < 1.25 for expert in experts(model))
    assert crps(model.predict_quantiles(new_x), new_y).mean() < 1.05 * usual


def test_held_out_rows_join_the_fit_that_forecast_them(draw_rows):
    x, y = draw_rows(1000, seed=3)
    fit = TFMRegressor(folds=1, views=1).fit(x, y).fit_
    assert fit.rows.appended.sum() == 200
    assert sum(len(expert.cache.gp.regression.posterior.used) - 300 for expert in fit.ensemble.experts) == 200
