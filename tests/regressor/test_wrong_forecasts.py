"""Ordinary inputs that tempt a model into a narrow, wrong answer. Shipped weights and default settings throughout."""

import functools

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal

from tfmjax import TFMRegressor
from tfmjax.scores import crps

SEEDS = range(5)


def draw(rows, seed):
    random = np.random.default_rng(seed)
    x = random.normal(size=(rows, 4))
    return x, np.sin(x[:, 0]) + x[:, 1] + 0.3 * random.normal(size=rows)


NEW_X, NEW_Y = draw(400, seed=99)


def fit(x, y, **options):
    return TFMRegressor().fit(x, y, **options)


@functools.cache
def clean_forecast(rows, seed):
    return fit(*draw(rows, seed)).predict_quantiles(NEW_X)


def coverage(quantiles, y):
    return np.mean((quantiles[..., 49] <= y) & (y <= quantiles[..., 949]))


def assert_sound(forecasts, references, y=NEW_Y):
    """Each holds one forecast of the same rows for each seed."""
    found, wanted = (np.mean([crps(each, y) for each in stack]) for stack in (forecasts, references))
    assert coverage(np.array(forecasts), y) >= 0.85
    assert found < 1.15 * wanted


def changed(array, where, value):
    array = array.copy()
    array[where] = value
    return array


def test_a_gap_only_at_predict_is_integrated_over():
    tables, queries = [draw(200, seed) for seed in SEEDS], changed(NEW_X, np.s_[:, 1], np.nan)
    models = [fit(x, y) for x, y in tables]
    without = [fit(np.delete(x, 1, axis=1), y).predict_quantiles(np.delete(NEW_X, 1, axis=1)) for x, y in tables]
    assert_sound([model.predict_quantiles(queries) for model in models], without)
    assert models[0].outside_training(queries).all() and models[0].outside_training(NEW_X).mean() < 0.06
    mixed = models[0].predict_quantiles(np.vstack([NEW_X[:3], queries[5:6]]))
    np.testing.assert_allclose(mixed[:3], clean_forecast(200, 0)[:3], atol=1e-3)
    np.testing.assert_allclose(mixed[3], models[0].predict_quantiles(queries[:9])[5], atol=1e-3)


@pytest.mark.parametrize("wild", [-9999, 20_000, 1e9])
def test_one_wild_target_is_set_aside_and_named(wild):
    x, y = draw(200, seed=0)
    model = fit(x, changed(y + 20, 17, wild))
    assert_sound([model.predict_quantiles(NEW_X) - 20], [clean_forecast(200, 0)])
    assert model.fit_report_["set_aside"]["wild_values"] == [{"column": None, "row": 17, "value": wild}]


@pytest.mark.parametrize("code", [-200, 999])
def test_a_code_for_a_lost_value_counts_as_a_gap_and_is_named(code):
    x, y = draw(200, seed=0)
    model = fit(changed(x, np.s_[12:24, 1], code), changed(y, np.s_[:12], code))
    with_gaps = fit(changed(x, np.s_[12:24, 1], np.nan)[12:], y[12:])
    coded, gappy = (changed(NEW_X, np.s_[:20, 1], value) for value in (code, np.nan))
    assert_array_equal(model.predict_quantiles(coded), with_gaps.predict_quantiles(gappy))
    named = model.fit_report_["set_aside"]["missing_codes"]
    assert [(each["value"], each["rows"], each["column"] is None) for each in named] == [
        (code, 12, False),
        (code, 12, True),
    ]


def test_small_amounts_beside_zeros_stay_apart_from_them():
    random = np.random.default_rng(0)
    x = random.normal(size=(2280, 4))
    y = (random.random(2280) > 0.2) * np.exp(4 + x[:, 0] / 2 + 2 * random.normal(size=2280))
    quantiles = fit(x, y).predict_quantiles(NEW_X)
    assert np.mean(quantiles == 0) == pytest.approx(0.2, abs=0.03)
    assert np.mean((quantiles > 0) & (quantiles < 62)) == pytest.approx(np.mean((y > 0) & (y < 62)), abs=0.05)


@pytest.mark.parametrize("seed", SEEDS)
def test_rare_events_keep_their_probability_and_their_mean(seed):
    x, noise = draw(250, seed)
    y = np.where(np.arange(250) < 5, 1000 + 50 * np.random.default_rng(seed).normal(size=250), 0 * noise)
    forecast = fit(x, y).predict_distribution(NEW_X)
    assert 1 / 1.5 < forecast.exceedance(0).mean() / np.mean(y > 0) < 1.5
    assert 1 / 1.5 < forecast.mean().mean() / y.mean() < 1.5


@pytest.mark.parametrize("side", [1, -1])
def test_the_bare_model_gives_rare_events_their_share_on_either_side(side):
    y = side * (np.arange(700) < 7) * (1000.0 + np.arange(700))
    quantiles = TFMRegressor(recipe=False).fit(draw(700, seed=0)[0], y).predict_quantiles(NEW_X)
    assert np.mean(quantiles != 0) == pytest.approx(0.01, rel=0.3)


def test_local_experts_keep_the_mean_and_the_zeros_of_a_skewed_target():
    random = np.random.default_rng(0)
    x = random.normal(size=(4200, 4))
    y = (random.random(4200) > 0.35) * np.exp(3 + x[:, 0] / 2 + 1.5 * random.normal(size=4200))
    forecast = TFMRegressor(recipe=False).fit(x, y).predict_distribution(NEW_X)
    assert forecast.mean().mean() == pytest.approx(y.mean(), rel=0.15)
    assert forecast.cdf(0).mean() == pytest.approx(np.mean(y == 0), abs=0.02)


def test_a_tail_does_not_run_far_past_every_target():
    """Like medical bills: nearly a formula, but for a tenth of the rows that have a large surcharge."""
    random = np.random.default_rng(0)
    x = random.random((2300, 4))
    y = 1000 + 12_000 * x[:, 0] ** 2 + (x[:, 1] > 0.8) * (13_000 + 20_000 * (x[:, 2] > 0.5)) + 300 * x[:, 3]
    # Both parts get a tenth exactly, so that the training rows show the true mean surcharge.
    y += (np.arange(2300) % 10 == 0) * random.uniform(5000, 25_000, 2300)
    forecast = fit(x[:300], y[:300]).predict_distribution(x[300:])
    errors = forecast.mean() - y[300:]
    assert abs(errors.mean()) < 2 * errors.std() / np.sqrt(300)
    assert forecast.quantiles[:, -1].mean() < 1.5 * y.max()


def test_a_floor_that_was_only_inferred_can_be_left():
    x = np.sort(np.random.default_rng(0).uniform(0, 100, (250, 2)))[:, ::-1]
    model = fit(x, x[:, 0] - x[:, 1])
    low, high = model.predict_interval([[30, 70]])[0]
    assert -45 < low <= -40 <= high < -35
    assert model.predict_quantiles(x + 0.1).min() >= 0


@pytest.mark.parametrize(("rows", "others"), [(250, 0), (250, 3), (1200, 2)])
def test_a_lattice_that_was_only_inferred_can_be_left(rows, others):
    quantity, asked = np.random.default_rng(0).choice([1.0, 2, 5, 10, 20], rows), np.array([3, 7, 12, 17, 5])
    model = fit(np.column_stack([quantity, draw(rows, seed=0)[0][:, :others]]), 3 * quantity)
    low, high = model.predict_interval(np.column_stack([asked, NEW_X[:5, :others]])).T
    assert (low <= 3 * asked).all() and (high >= 3 * asked).all()
    assert low[-1] == high[-1]


def test_counts_are_forecast_as_whole_numbers_that_need_not_have_been_seen():
    x = draw(250, seed=0)[0]
    y = np.random.default_rng(0).negative_binomial(2, 2 / (2 + np.exp(2.5 + 0.6 * x[:, 0])))
    quantiles = fit(x, y).predict_quantiles(NEW_X)
    assert_array_equal(quantiles, quantiles.round())
    assert quantiles.min() == 0 and len(np.setdiff1d(np.arange(y.max()), y)) > 0
    assert np.isin(np.setdiff1d(np.arange(y.max()), y), quantiles).all()


@pytest.mark.parametrize("kind", ["exact", "jittered", "numbered"])
def test_copies_do_not_vouch_for_each_other(kind):
    def forecast(seed):
        (x, y), queries = (np.repeat(each, 3, axis=0) for each in draw(100, seed)), NEW_X
        x = x + (kind == "jittered") * 1e-4 * np.random.default_rng(seed).normal(size=x.shape)
        if kind == "numbered":
            x, queries = np.column_stack([x, np.arange(300)]), np.column_stack([NEW_X, 300 + np.arange(400)])
        return fit(x, y).predict_quantiles(queries)

    assert_sound([forecast(seed) for seed in SEEDS], [clean_forecast(100, seed) for seed in SEEDS])


def test_rows_of_no_weight_to_speak_of_are_as_if_absent():
    (x, y), light = draw(200, seed=0), np.arange(200) >= 100
    model = fit(x, y + 50 * light, sample_weight=np.where(light, 1e-12, 1))
    assert_array_equal(model.predict_quantiles(NEW_X), fit(x[:100], y[:100]).predict_quantiles(NEW_X))


def test_one_huge_weight_does_not_narrow_the_others():
    weights = changed(np.ones(200), 0, 1e9)
    forecasts = [fit(*draw(200, seed), sample_weight=weights).predict_quantiles(NEW_X) for seed in SEEDS]
    assert_sound(forecasts, [clean_forecast(200, seed) for seed in SEEDS])


def test_a_row_number_that_leaks_the_target_goes_unused():
    x, y = draw(200, seed=0)
    model = fit(pd.DataFrame(x[y.argsort()], columns=list("abcd")).assign(row=np.arange(200)), np.sort(y))
    queries = pd.DataFrame(NEW_X, columns=list("abcd")).assign(row=200 + np.arange(400))
    assert_sound([model.predict_quantiles(queries)], [clean_forecast(200, 0)])
    assert model.fit_report_["set_aside"]["unused_columns"] == ["row"]


def test_a_noisy_trend_over_the_row_number_extrapolates():
    x, y = draw(260, seed=0)
    x, y = np.column_stack([x, np.arange(260)]), y + 0.05 * np.arange(260)
    quantiles = fit(x[:200], y[:200]).predict_quantiles(x[200:])
    assert np.abs(quantiles[:, 499] - y[200:]).mean() < 0.5 and coverage(quantiles, y[200:]) >= 0.8


def test_a_pure_interaction_is_found_among_many_columns():
    x = np.random.default_rng(0).normal(size=(600, 500))
    y = np.sign(x[:, 0] * x[:, 1]) + 0.1 * np.random.default_rng(1).normal(size=600)
    assert fit(x[:300], y[:300]).score(x[300:], y[300:]) > 0.8


def test_a_fast_cycle_is_found():
    random = np.random.default_rng(0)
    x = random.random((600, 4))
    y = np.sin(40 * np.pi * x[:, 0]) + 0.3 * random.normal(size=600)
    assert np.abs(fit(x[:250], y[:250]).predict(x[250:]) - y[250:]).mean() < 0.28


@pytest.mark.parametrize("growth", ["linear", "compound"])
def test_later_dates_are_covered_without_being_told_of_time(growth):
    months, covered = pd.DataFrame({"month": pd.date_range("2010-01-01", periods=144, freq="MS")}), []
    trend = 100 + np.arange(144) if growth == "linear" else 100 * 1.007 ** np.arange(144)
    for seed in range(3):
        y = trend + 10 * np.sin(np.arange(144) * np.pi / 6) + 2 * np.random.default_rng(seed).normal(size=144)
        covered.append(coverage(fit(months[:120], y[:120]).predict_quantiles(months[120:]), y[120:]))
    assert np.mean(covered) >= 0.8


def test_a_row_number_that_the_target_ignores_costs_little_however_far_it_runs():
    x, y = draw(300, seed=0)
    model = fit(np.column_stack([x, np.arange(300)]), y)
    quantiles = model.predict_quantiles(np.column_stack([NEW_X, 300 + np.arange(400)]))
    assert crps(quantiles, NEW_Y).mean() < 1.06 * crps(clean_forecast(300, 0), NEW_Y).mean()


def test_a_far_query_of_a_skewed_target_is_wide_and_keeps_its_mean_among_the_targets():
    x, y = draw(300, seed=0)
    y = np.exp(y)
    forecast = fit(x, y).predict_distribution([[0, 0, 0, 0], [30, 0, 0, 0]])
    near, far = forecast.quantiles[:, 949] - forecast.quantiles[:, 49]
    assert far > 2 * near and forecast.mean()[1] < y.max()


def test_width_grows_with_the_distance_from_the_training_rows():
    model = fit(*draw(200, seed=0))
    widths = np.diff(model.predict_interval([[far, 0, 0, 0] for far in (0, 3, 5, 8)]))[:, 0]
    assert (np.diff(widths) > 0).all() and widths[-1] > 3 * widths[0]
