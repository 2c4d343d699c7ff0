import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.special import ndtri

from tfmjax.inference import TrainingRows, gaps
from tfmjax.inference.derived import derive
from tfmjax.scores import LEVELS


@pytest.mark.parametrize("noise", [0, 0.5])
@pytest.mark.parametrize("correlation", [0, 0.8])
def test_integrating_over_a_gap_gives_the_conditional_normal(correlation, noise):
    x = np.random.default_rng(0).multivariate_normal([0, 0], [[1, correlation], [correlation, 1]], 4000)

    def forecast(rows):
        return rows[:, 1:] + noise * ndtri(LEVELS)

    found = gaps.integrate(forecast, np.array([[1, np.nan]]), gaps.Copula.of(x), gaps.complete_columns(x))[0]
    wanted = correlation + np.sqrt(1 - correlation**2 + noise**2) * ndtri(LEVELS)
    assert_allclose(found[[49, 249, 499, 749, 949]], wanted[[49, 249, 499, 749, 949]], atol=0.15)
    assert_allclose(found[[4, 994]], wanted[[4, 994]], atol=0.3)


def test_only_columns_that_were_complete_are_filled_and_only_with_their_own_values():
    random = np.random.default_rng(0)
    x = np.column_stack([random.random(400) < 0.25, np.where(random.random(400) < 0.2, np.nan, random.random(400))])
    filled = gaps.Copula.of(x).impute(np.full((1, 2), np.nan), gaps.complete_columns(x))[0]
    assert set(filled[:, 0]) == {0, 1} and filled[:, 0].mean() == pytest.approx(0.25, abs=0.07)
    assert np.isnan(filled[:, 1]).all()


def derived_from(x, y):
    return derive(TrainingRows(x, np.zeros(x.shape[1], bool), y, np.ones(len(y))))


@pytest.mark.parametrize("seed", range(5))
def test_ordinary_effects_and_drifts_get_no_derived_feature(seed):
    random = np.random.default_rng(seed)
    x = np.column_stack([np.arange(300), random.normal(size=(300, 30))])
    y = (
        np.sin(x[:, 1])
        + x[:, 2] * (1 + x[:, 1])
        + 0.1 * np.cumsum(random.normal(size=300))
        + 0.3 * random.normal(size=300)
    )
    assert derived_from(x, y)[0] is None


def test_a_pair_and_a_cycle_are_found_and_queries_get_the_same_features():
    x = np.random.default_rng(0).uniform(-1, 1, (400, 40))
    derived, rows = derived_from(x, np.sign(x[:, 3] * x[:, 17]) + np.sin(2 * np.pi * 11.3 * x[:, 5]))
    ((column, rate),) = derived.cycles
    assert derived.pairs == [(3, 17)] and column == 5
    assert rate / derived.units.scale[5] == pytest.approx(11.3, abs=0.1)
    assert_array_equal(derived(x[:3]), rows.x[:3])
