import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tfmjax.recipe import RecipeSettings
from tfmjax.recipe.spread import choose_spread, proper_rule, rescale

seeds = given(seed=st.integers(0, 10_000))
quick = settings(max_examples=25)


def search(quantiles, y, atoms=(), **options):
    return choose_spread(quantiles, y, np.isin(quantiles, atoms), RecipeSettings(**options))


@quick
@seeds
def test_prefix_sums_equal_scoring_each_spread(pinball, seed):
    """With ties, outcomes on quantiles and far outside them, and some quantiles pinned."""
    random = np.random.default_rng(seed)
    quantiles = np.sort(random.standard_t(3, (5, 999)).round(seed % 4), axis=1)
    y = np.r_[quantiles[0, 499], quantiles[1, 700], 1e4, random.normal(size=2)]
    pinned, spreads = random.random((5, 999)) < (seed % 3) / 2, np.array([1, 0.15, 0.9, 8])
    median = np.median(quantiles, axis=1, keepdims=True)
    expected = [pinball(np.where(pinned, quantiles, median + s * (quantiles - median)), y) for s in spreads]
    np.testing.assert_allclose(proper_rule(quantiles, y, spreads, pinned), np.stack(expected, axis=-1), atol=1e-9)


@quick
@given(seed=st.integers(0, 10_000), spread=st.floats(0.15, 8))
def test_atoms_stay_and_quantiles_stay_in_order(seed, spread):
    quantiles = np.sort(np.random.default_rng(seed).normal(size=(4, 999)) + np.arange(-1, 3)[:, None], axis=1)
    quantiles = np.where(np.abs(quantiles - 1) < 0.2, 1, np.maximum(quantiles, 0))
    pinned = np.isin(quantiles, [0, 1])
    scaled = rescale(quantiles, spread, pinned)
    np.testing.assert_array_equal(scaled[pinned], quantiles[pinned])
    np.testing.assert_array_equal(scaled[:, 499], quantiles[:, 499])
    assert (np.diff(scaled) >= 0).all()


@pytest.mark.parametrize("true_spread", [0.2, 0.6, 1.5, 5])
@pytest.mark.parametrize("crls_weight", [0, 2])
def test_the_search_finds_a_known_spread(normal_forecasts, even_errors, true_spread, crls_weight):
    spread, report = search(*normal_forecasts(true_spread * even_errors(500)), crls_weight=crls_weight)
    assert spread == pytest.approx(true_spread, rel=0.03) and report["kept"]


def test_the_gain_is_that_of_the_weighted_objective(normal_forecasts, even_errors, pinball):
    quantiles, y = normal_forecasts(2 * even_errors(300))
    spread, report = search(quantiles, y, crls_weight=3)
    median = quantiles[:, 499:500]
    crps, crls = pinball(median + spread * (quantiles - median), y).sum(axis=1) / pinball(quantiles, y).sum(axis=1)
    assert report["gain"] == pytest.approx(1 - (crps + 3 * crls) / 4)


def test_the_search_keeps_within_its_limits(normal_forecasts, even_errors):
    assert search(*normal_forecasts(0.01 * even_errors(100)))[0] == pytest.approx(0.15)
    assert search(*normal_forecasts(0.01 * even_errors(100)), spread_min=0.5)[0] == pytest.approx(0.5)
    assert search(*normal_forecasts(20 * even_errors(100)), spread_min=1, spread_max=3)[0] == pytest.approx(3)


def test_a_limit_that_is_not_reached_does_not_move_the_choice(normal_forecasts, even_errors):
    table = normal_forecasts(0.7 * even_errors(300))
    assert search(*table)[0] == search(*table, spread_min=0.5, spread_max=2)[0] < 1


def test_chance_does_not_move_a_true_forecast(normal_forecasts):
    tables = (normal_forecasts(np.random.default_rng(seed).normal(size=100)) for seed in range(10, 20))
    assert [search(*table)[0] for table in tables] == [1] * 10


def test_forecasts_wholly_on_atoms_and_points_are_left_alone(normal_forecasts, even_errors):
    quantiles, y = normal_forecasts(3 * even_errors(100))
    assert search(quantiles.round(), y.round(), np.arange(-30, 30))[1]["brake"] == "no gain"
    assert search(np.ones((50, 999)), np.ones(50), min_significance=0)[0] == 1


def test_a_forecast_censored_at_an_atom_is_widened_by_nearly_the_best_spread(normal_forecasts, even_errors, pinball):
    quantiles, y = (np.maximum(values, 0) for values in normal_forecasts(2 * even_errors(300)))
    spread, _ = search(quantiles, y, [0])
    scores = [pinball(rescale(quantiles, s, quantiles == 0), y)[0].mean() for s in (spread, 1, 1.5, 2, 2.5)]
    assert scores[0] < 1.005 * min(scores) < scores[1]


def test_the_scale_gate_drops_the_log_term_for_large_targets_only(normal_forecasts, even_errors):
    quantiles, y = normal_forecasts(np.sinh(even_errors(500)) * 2)
    large = 1e4 * quantiles, 1e4 * y
    with_log, without = search(quantiles, y)[0], search(quantiles, y, crls_weight=0)[0]
    assert with_log > 1.05 * without
    outcomes = [search(*large), search(*large, scale_gate=1000), search(quantiles, y, scale_gate=1000)]
    assert [spread for spread, _ in outcomes] == [with_log, without, with_log]
    assert [report["scale_gate_fired"] for _, report in outcomes] == [False, True, False]


def test_the_search_minimises_the_rule_that_it_is_given(normal_forecasts, even_errors):
    def width(quantiles, y, spreads, pinned):
        return np.stack([np.outer(np.ptp(quantiles, axis=1), spreads)] * 2)

    quantiles, y = normal_forecasts(even_errors(50))
    assert choose_spread(quantiles, y, quantiles > np.inf, RecipeSettings(), width)[0] == pytest.approx(0.15)
