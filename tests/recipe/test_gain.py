import numpy as np
import pytest
from scipy import stats
from scipy.special import ndtri

from tfmjax.recipe.gain import Gain, mean_brake
from tfmjax.scores import LEVELS


@pytest.mark.parametrize("unit", [1e-200, 1, 1e200])
def test_gain_is_the_share_saved_and_its_paired_t_statistic_in_any_unit(unit):
    random = np.random.default_rng(0)
    before = random.exponential(size=500)
    after = before * random.uniform(0.5, 1.4, 500)
    gain = Gain.between(unit * before, unit * after)
    assert gain.share == pytest.approx(1 - after.sum() / before.sum())
    assert gain.significance == pytest.approx(stats.ttest_rel(before, after).statistic, rel=0.002)


@pytest.mark.parametrize(
    ("gain", "brake"),
    [(Gain(0.1, 3), None), (Gain(0.1, 1), "not significant"), (Gain(0, 0), "no gain"), (Gain(np.nan, 9), "no gain")],
)
def test_only_a_significant_gain_passes(gain, brake):
    assert gain.brake(2) == brake


def test_a_perfect_score_cannot_be_bettered():
    assert Gain.between(np.zeros(5), np.zeros(5)).brake(0) == "no gain"


def test_a_step_that_carries_the_mean_away_is_braked_unless_the_intervals_needed_it():
    y, skewed = np.exp(ndtri(LEVELS)), np.tile(np.exp(ndtri(LEVELS)), (999, 1))
    assert mean_brake(skewed, 2 * skewed - 1, y, 2) == "biases the mean"
    assert mean_brake(skewed, skewed, y, 2) is mean_brake((skewed + 1) / 2, 2 * skewed - 1, y, 2) is None
