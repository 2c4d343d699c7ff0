import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats

from tfmjax.distribution import QuantileDistribution
from tfmjax.scores import LEVELS

NORMAL = stats.norm.ppf(LEVELS)
MIXED = np.stack([NORMAL, stats.t(3).ppf(LEVELS), stats.expon.ppf(LEVELS), np.round(NORMAL), np.maximum(NORMAL, 0)])


def integrate(distribution, low, high, power=1):
    """The integral of ppf ** power over levels, by the midpoint rule on a grid that crowds towards both ends."""
    edges = low + (high - low) / (1 + np.exp(-np.linspace(-32, 32, 100_001)))
    return distribution.ppf((edges[1:] + edges[:-1]) / 2) ** power @ np.diff(edges)


def test_a_normal_forecast_has_normal_moments_and_probabilities():
    normal = QuantileDistribution(3 + 2 * NORMAL)
    y = np.array([-4, 0, 3, 5.5, 10])
    assert_allclose([normal.mean(), normal.std()], [3, 2], rtol=5e-4)
    assert_allclose(normal.cdf(y), stats.norm(3, 2).cdf(y), atol=2e-5)
    assert_allclose(normal.tail_mean(0.95), 3 + 2 * stats.norm.pdf(stats.norm.ppf(0.95)) / 0.05, rtol=1e-3)
    assert_allclose([normal.crps(5), normal.crls(5)], [2 * 0.60244, 2 * 1.76750], atol=2e-5)


@pytest.mark.parametrize(
    ("law", "tolerance"),
    [(stats.expon, 1e-9), (stats.pareto(3), 1e-9), (stats.uniform, 1e-9), (stats.norm, 0.03), (stats.t(4), 0.06)],
)
def test_tails_take_their_shape_from_the_outer_quantiles(law, tolerance):
    quantiles = law.ppf(LEVELS)
    assert_allclose(QuantileDistribution(quantiles).ppf(1 - 1e-5), law.isf(1e-5), rtol=tolerance)
    assert_allclose(QuantileDistribution(-quantiles).ppf(1e-5), -law.isf(1e-5), rtol=tolerance)


def test_exceedance_stays_accurate_where_the_cdf_rounds_to_one():
    assert_allclose(QuantileDistribution(stats.expon.ppf(LEVELS)).exceedance(60), np.exp(-60), rtol=1e-6)


@pytest.mark.parametrize("bounds", [None, (-3.3, 12), (0, None), (-1, 1)])
def test_moments_and_tail_means_match_quadrature(bounds):
    distribution = QuantileDistribution(MIXED, bounds)
    mean = integrate(distribution, 0, 1)
    assert_allclose(distribution.mean(), mean, atol=1e-5)
    assert_allclose(distribution.std() ** 2, integrate(distribution, 0, 1, power=2) - mean**2, rtol=1e-4)
    for level in (1e-4, 0.3337, 0.9995):
        below, above = integrate(distribution, 0, level) / level, integrate(distribution, level, 1 - 1e-15)
        assert_allclose(distribution.tail_mean(level, side="lower"), below, atol=1e-4)
        assert_allclose(distribution.tail_mean(level), above / (1 - level), atol=1e-4)


def test_the_grid_levels_give_back_the_quantiles():
    assert_array_equal(QuantileDistribution(MIXED).ppf(LEVELS), MIXED)


def test_levels_come_in_the_order_asked_and_never_cross():
    shuffled = np.random.default_rng(0).permuted(MIXED, axis=1)
    assert_array_equal(QuantileDistribution(shuffled).ppf([0.9, 0.1, 0.5]), MIXED[:, [899, 99, 499]])


@pytest.mark.parametrize("level", [0, 1, 1.2, -0.1, np.nan])
def test_a_level_outside_the_unit_interval_is_named(level):
    with pytest.raises(ValueError, match=f"got {level}"):
        QuantileDistribution(MIXED).ppf([0.5, level])


def test_a_constant_forecast_is_a_point():
    point = QuantileDistribution(np.full(999, 7.5))
    assert_array_equal([*point.ppf([1e-9, 0.5, 1 - 1e-9]), *point.sample(3), point.mean(), point.tail_mean(0.9)], 7.5)
    assert_array_equal([point.std(), point.crps(7.5), point.crls(7.5), point.exceedance(7.5)], 0)
    assert_array_equal(point.cdf([7.4, 7.5, 7.6]), [0, 1, 1])


def test_tied_quantiles_are_an_atom():
    censored = QuantileDistribution(np.maximum(NORMAL, 0))
    assert_allclose(censored.cdf([-1e-12, 0]), [0, 0.5])
    assert np.mean(censored.sample(20_000, random_state=0) == 0) == pytest.approx(0.5, abs=0.01)


def test_tails_stop_at_the_bounds():
    bounded = QuantileDistribution(NORMAL, bounds=(-3.2, 3.3))
    assert_array_equal(bounded.ppf([1e-9, 1 - 1e-9]), [-3.2, 3.3])
    assert_allclose(bounded.cdf([-3.21, -3.2, 3.3]), [0, stats.norm.cdf(-3.2), 1], rtol=0.02)


@pytest.mark.parametrize(("offset", "scale"), [(1e9, 1), (0, 1e-9), (0, 1e12), (0, 1e200), (0, 1e-200)])
def test_results_follow_the_offset_and_scale_of_the_target(offset, scale):
    plain, moved = QuantileDistribution(MIXED), QuantileDistribution(offset + scale * MIXED)
    levels = [1e-5, 0.4, 1 - 1e-5]
    for result in (lambda d: d.mean(), lambda d: d.ppf(levels), lambda d: d.tail_mean(levels)):
        assert_allclose((result(moved) - offset) / scale, result(plain), atol=1e-4)
    assert_allclose(moved.std() / scale, plain.std(), atol=1e-5)
    assert_allclose(moved.cdf(offset + scale * 0.7), plain.cdf(0.7), atol=1e-6)


def test_samples_follow_each_rows_distribution_and_the_seed():
    distribution = QuantileDistribution(MIXED[:3])
    draws = distribution.sample(5000, random_state=1)
    assert_array_equal(draws, distribution.sample(5000, random_state=1))
    for row, law in zip(draws, (stats.norm, stats.t(3), stats.expon), strict=True):
        assert stats.kstest(row, law.cdf).pvalue > 0.01


def test_outcomes_may_be_shared_by_rows_or_given_for_each():
    distribution = QuantileDistribution(MIXED)
    grid = distribution.cdf([[-np.inf, 0.3, np.inf, np.nan]])
    assert_array_equal(grid[:, [0, 2, 3]], [[0, 1, np.nan]] * 5)
    assert_array_equal(grid[:, 1], distribution.cdf(0.3))
    assert_array_equal(grid[:, 1], distribution.cdf(np.full(5, 0.3)))
    assert_array_equal(grid[1:3, 1], distribution[1:3].cdf(0.3))
    assert QuantileDistribution(MIXED[:0]).ppf([0.1, 0.9]).shape == (0, 2)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: QuantileDistribution(np.zeros((2, 99))), "999"),
        (lambda: QuantileDistribution(np.where(LEVELS == 0.003, np.nan, NORMAL)), r"\[2\] is nan"),
        (lambda: QuantileDistribution(NORMAL, bounds=(1, 0)), "low < high"),
        (lambda: QuantileDistribution(MIXED).cdf([1, 2]), "does not fit rows"),
        (lambda: QuantileDistribution(MIXED).tail_mean(0.5, side="left"), "'left'"),
    ],
)
def test_bad_input_is_refused_with_its_cause(call, message):
    with pytest.raises(ValueError, match=message):
        call()


@settings(derandomize=True, deadline=None, max_examples=40, database=None)
@given(seed=st.integers(0, 2**32), ties=st.floats(0, 1), roughness=st.floats(0, 3), bounded=st.booleans())
def test_the_cdf_inverts_the_ppf_for_any_forecast(seed, ties, roughness, bounded):
    rng = np.random.default_rng(seed)
    quantiles = np.cumsum(rng.lognormal(0, roughness, 999) * (rng.random(999) > ties))
    distribution = QuantileDistribution(quantiles, (-1, quantiles[-1] + 1) if bounded else None)
    levels = np.sort(1 / (1 + np.exp(rng.uniform(-12, 12, 200))))
    values = distribution.ppf(levels)
    assert np.isfinite(values).all() and (np.diff(values) >= 0).all()
    assert (distribution.cdf(values - 1e-6) <= levels + 1e-9).all()
    assert (distribution.cdf(values + 1e-6) >= levels - 1e-9).all()
    assert_allclose(distribution.cdf(values) + distribution.exceedance(values), 1)
