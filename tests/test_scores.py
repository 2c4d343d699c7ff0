import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy import integrate, stats

from tfmjax.scores import LEVELS, WEIGHTS, crls, crps, randomised_pit, weighted_scores

NORMAL = stats.norm.ppf(LEVELS)
ALL = np.stack(list(WEIGHTS.values()))
Y = np.array([0, 1, 2.5])
THREE = np.tile(NORMAL, (3, 1))


def expected_scores(forecast, outcomes):
    return weighted_scores(np.tile(forecast, (len(outcomes), 1)), outcomes, ALL).mean(axis=0)


def test_a_standard_normal_scores_its_known_values():
    assert_allclose(crps(THREE, Y), [0.23369, 0.60244, 1.93982], atol=1e-5)
    assert_allclose(crls(THREE, Y), [0.95147, 1.76750, 6.63044], atol=1e-5)


@pytest.mark.parametrize(("law", "y"), [(stats.norm, 1.0), (stats.logistic, -2.0), (stats.gumbel_r, 0.4)])
def test_scores_match_quadrature_over_the_cdf(law, y):
    def threshold_integral(penalty):
        below = integrate.quad(lambda z: penalty(law.cdf(z)), -30, y)[0]
        return below + integrate.quad(lambda z: penalty(law.sf(z)), y, 30)[0]

    quantiles = law.ppf(LEVELS)
    assert_allclose(crps(quantiles, y), threshold_integral(np.square), atol=1e-4)
    assert_allclose(crls(quantiles, y), threshold_integral(lambda miss: -np.log1p(-miss)), atol=0.01)


def test_the_family_of_weights_adds_up_as_its_formulas_say():
    score = dict(zip(WEIGHTS, weighted_scores(NORMAL, 1.5, ALL), strict=True))
    assert_allclose(score["crts_2"], score["crps"])
    assert_allclose(score["crps_left"] + 2 * score["crps_centre"] + score["crps_right"], score["crps"])
    assert_allclose(score["crps_left"], weighted_scores(NORMAL, -1.5, WEIGHTS["crps_right"]))
    assert score["crls"] > score["crts_1.01"] > score["crts_1.2"] > score["crts_1.5"] > score["crts_2"]
    assert score["crps_left"] > score["crps_right"]


@pytest.mark.parametrize(
    ("forecast", "known"),
    [
        (NORMAL, [0.56, 1.80]),
        (0.15 * NORMAL, [0.72, 4.31]),
        (np.where((LEVELS >= 0.1) & (LEVELS <= 0.9), 0, NORMAL), [0.68, 2.20]),
        (0 * NORMAL, [0.80, 5.97]),
    ],
)
def test_overconfidence_costs_what_it_should_in_expectation(forecast, known):
    assert_allclose(expected_scores(forecast, stats.norm.ppf((np.arange(4000) + 0.5) / 4000))[:2], known, atol=0.01)


@settings(derandomize=True, deadline=None, max_examples=30, database=None)
@given(
    law=st.sampled_from([stats.norm, stats.t(3), stats.expon]),
    spread=st.floats(0, 3),
    shift=st.sampled_from([0, -0.05, 0.3]),
    tied=st.floats(0, 1),
)
def test_no_narrowed_widened_or_tied_forecast_beats_the_truth(law, spread, shift, tied):
    truth, outcomes = law.ppf(LEVELS), law.ppf((np.arange(1000) + 0.5) / 1000)
    forecast = shift + law.median() + spread * (truth - law.median()) * (np.abs(LEVELS - 0.5) > tied / 2)
    assert (expected_scores(forecast, outcomes) >= expected_scores(truth, outcomes) - 1e-12).all()


def test_crls_grows_by_seven_and_a_half_for_each_unit_far_outside():
    assert crls(NORMAL, 101) - crls(NORMAL, 100) == pytest.approx(7.5, abs=0.02)


def test_a_point_on_the_outcome_scores_zero():
    assert_array_equal(weighted_scores(np.full(999, 7.5), 7.5, ALL), 0)


@pytest.mark.parametrize(("offset", "scale"), [(1e9, 1), (0, 1e-9), (0, 1e12), (0, 1e200)])
def test_numpy_scores_ignore_an_offset_and_follow_a_scale(offset, scale):
    assert_allclose(crls(offset + scale * THREE, offset + scale * Y) / scale, crls(THREE, Y), rtol=1e-6)
    assert not jax.config.jax_enable_x64


def test_lists_integers_and_pandas_give_numpy():
    score = crps(pd.DataFrame(THREE), pd.Series(Y, index=[5, 3, 9]))
    assert type(score) is np.ndarray and score.dtype == np.float64
    assert_allclose(score, crps(THREE.tolist(), Y.tolist()))
    assert_allclose(crps(np.full(999, 10**9 + 2), 10**9), 2 * 0.999)


def test_scores_work_under_jit_vmap_and_grad():
    quantiles = jnp.asarray(THREE, jnp.float32)
    assert_allclose(jax.jit(jax.vmap(crls))(quantiles, Y), crls(THREE, Y), rtol=1e-5)
    assert_allclose(jax.jit(lambda: crls(THREE, Y))(), crls(THREE, Y), rtol=1e-5)
    assert_allclose(jax.grad(lambda y: crps(NORMAL, y))(1.0), 2 * stats.norm.cdf(1) - 1, atol=2e-3)
    assert_allclose(jax.jacfwd(crps)(quantiles[0], 1.0), 2 * ((NORMAL > 1) - LEVELS) / 1000, atol=1e-8)


@pytest.mark.parametrize("convert", [np.asarray, jnp.asarray])
@pytest.mark.parametrize(
    ("quantiles", "y", "weights", "message"),
    [
        (THREE[:, :99], Y, ALL, "999"),
        (THREE, Y[:, None], ALL, "one value for each row"),
        (THREE, Y[:1], ALL, "one value for each row"),
        (THREE, Y, ALL.T, "weights must have shape"),
        (THREE, Y, -ALL, "zero or more"),
    ],
)
def test_arguments_that_do_not_fit_are_refused(convert, quantiles, y, weights, message):
    with pytest.raises(ValueError, match=message):
        weighted_scores(convert(quantiles), convert(y), weights)


@pytest.mark.parametrize("law", [stats.norm, stats.poisson(0.5)])
def test_the_pit_of_a_true_forecast_is_uniform_even_with_atoms(law):
    pit = randomised_pit(np.tile(law.ppf(LEVELS), (3000, 1)), law.rvs(size=3000, random_state=1))
    assert stats.kstest(pit, "uniform").pvalue > 0.01


def test_the_seed_moves_the_pit_only_within_one_step_of_the_cdf():
    first, again, other = (randomised_pit(THREE, Y + 0.1, seed=seed) for seed in (1, 1, 2))
    assert_array_equal(first, again)
    assert (first != other).all()
    assert_allclose([first, other], [stats.norm.cdf(Y + 0.1)] * 2, atol=1e-3)


def test_the_pit_keeps_nan_and_refuses_to_broadcast():
    quantiles = THREE.copy()
    quantiles[1, 7] = np.nan
    assert np.isnan(randomised_pit(quantiles, [np.nan, 0, 0])).tolist() == [True, True, False]
    with pytest.raises(ValueError, match="one value for each row"):
        randomised_pit(THREE, [0.0])
