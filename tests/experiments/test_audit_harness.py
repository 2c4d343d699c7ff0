import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.special import ndtri

from experiments.audit import knobs
from experiments.audit.ablations import measure
from experiments.audit.histogram import histogram_scores, old_rule
from tfmjax.recipe.spread import rescale
from tfmjax.scores import LEVELS

NORMAL = ndtri(LEVELS)[None]


def bin_by_bin(edges, y):
    low, high = edges[:-1], edges[1:]
    width, middle, bins = high - low, (low + high) / 2, len(low)
    integrals = (high - y) * np.abs(high - y) / 2 - (low - y) * np.abs(low - y) / 2
    to_outcome = sum(integral / size for integral, size in zip(integrals, width, strict=True) if size) / bins
    between = (np.abs(middle[:, None] - middle) + np.diag(width / 3)).mean()
    holder = next((index for index in range(bins) if y <= high[index]), bins - 1)
    chances = [1 - (index + 1) / bins if index < holder else (index + 1) / bins for index in range(bins)]
    return to_outcome - between / 2, -width @ np.log(chances)


@pytest.mark.parametrize(
    ("edges", "y", "expected"),
    [
        ([0, 1, 2, 4, 8], 1.5, [0.6042, 1.5562]),
        ([0, 1, 2, 4, 8], 20, [16.0417, 3.7534]),
        ([0, 1, 2, 4, 8], -3, [4.5417, 2.6548]),
        ([0, 2, 2, 2, 8], 7, [1.2083, 0.5754]),
    ],
)
def test_the_old_harness_gives_its_known_values(edges, y, expected):
    assert histogram_scores(np.array([edges], float), np.array([[y]])).ravel() == pytest.approx(expected, abs=5e-5)


@pytest.mark.parametrize(
    ("forecast", "expected"),
    [
        (NORMAL, [0.56, 1.80, 0.56, 1.80]),
        (0.15 * NORMAL, [0.72, 1.14, 0.72, 4.31]),
        (knobs.sharpen(NORMAL, 0), [0.04, 2.34, 0.68, 2.20]),
        (0 * NORMAL, [0, 0, 0.80, 5.97]),
    ],
    ids=["the truth", "narrowed", "middle tied", "a point"],
)
def test_the_old_harness_rewards_overconfidence_and_proper_scores_do_not(forecast, expected):
    y = ndtri((np.arange(1000) + 0.5) / 1000)
    assert list(measure(np.tile(forecast, (len(y), 1)), y).values())[:4] == pytest.approx(expected, abs=0.01)


@settings(max_examples=60)
@given(st.lists(st.integers(-6, 6), min_size=2, max_size=9), st.integers(-32, 32))
def test_running_sums_equal_a_sum_over_bins(edges, quarters):
    edges, y = np.sort(edges).astype(float), quarters / 4
    assert histogram_scores(edges[None], np.array([[y]])).ravel() == pytest.approx(bin_by_bin(edges, y), abs=1e-9)


def spread_by_spread(quantiles, y, spreads, pinned):
    return np.concatenate([histogram_scores(rescale(quantiles, s, pinned), y[:, None]) for s in spreads], axis=-1)


def test_the_rule_equals_scoring_each_rescaled_forecast():
    quantiles = np.concatenate([NORMAL + 0.3, (2 * NORMAL).round(), np.maximum(NORMAL + 1, 0)])
    pinned = (quantiles == 0) | np.array([[False], [True], [False]])
    arguments = quantiles, np.array([1.0, 2, 0.7]), np.r_[1, np.geomspace(0.15, 8, 6)], pinned
    np.testing.assert_allclose(old_rule(*arguments), spread_by_spread(*arguments), rtol=1e-9)


def test_interpolating_between_spreads_keeps_the_mean_score_of_forecasts_partly_on_atoms():
    """A single row's score jumps as the forecast's end passes its outcome, so the outcomes are evenly spread."""
    quantiles, y = np.tile(np.maximum(NORMAL + 1, 0), (200, 1)), np.maximum(NORMAL[0, 2::5] + 1, 0)
    arguments = quantiles, y, np.r_[1, np.geomspace(0.15, 8, 20)], quantiles == 0
    np.testing.assert_allclose(old_rule(*arguments).mean(axis=1), spread_by_spread(*arguments).mean(axis=1), rtol=0.03)


def test_smoothing_spreads_a_step_and_keeps_ties_away_from_it():
    rises = np.diff(knobs.smooth(np.where(LEVELS < 0.5, 0.1, 0.7)[None], 0)[0])
    assert rises[rises != 0] == pytest.approx(np.full(51, 0.6 / 51))


def test_a_tail_margin_moves_the_outermost_quantiles_only():
    assert (knobs.add_tail_margin(NORMAL, 30) - NORMAL)[0] == pytest.approx([-3, *[0] * 997, 3])
