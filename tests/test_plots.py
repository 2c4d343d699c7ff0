import runpy
import sys
from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import stats

from tfmjax import QuantileDistribution, plots
from tfmjax.scores import LEVELS

NORMAL = stats.norm.ppf(LEVELS)


@pytest.fixture(autouse=True)
def close_figures():
    yield
    plt.close("all")


def test_a_normal_forecast_is_drawn_as_the_normal_density():
    ax = plots.plot_distribution(QuantileDistribution([NORMAL, NORMAL + 5]), row=1, outcome=4)
    density, edges, _ = ax.patches[-1].get_data()
    assert_allclose(density, stats.norm.pdf((edges[1:] + edges[:-1]) / 2, loc=5), atol=0.003)


def test_a_fan_runs_along_x_whatever_the_order_of_the_rows():
    x = np.array([2.0, 0, 1])
    ax = plots.plot_fan(QuantileDistribution(NORMAL + 10 * x[:, None]), x, outcomes=10 * x)
    assert_allclose(ax.lines[0].get_xydata(), [[0, 0], [1, 10], [2, 20]], atol=1e-9)


def test_calibration_shows_a_narrow_forecast_and_is_fair_to_atoms():
    levels = np.array([0.1, 0.3, 0.8])
    narrow = QuantileDistribution(np.tile(NORMAL / 2, (999, 1)))
    assert_allclose(plots.share_below(narrow, NORMAL, levels), stats.norm.cdf(stats.norm.ppf(levels) / 2), atol=0.002)
    coin = QuantileDistribution(np.tile(LEVELS > 0.5, (100, 1)))
    assert_allclose(plots.share_below(coin, np.arange(100) % 2, levels), levels, atol=0.002)


def test_the_example_draws_its_picture_and_its_intervals_hold(tmp_path, monkeypatch):
    monkeypatch.setattr(sys, "argv", ["intervals.py", str(tmp_path / "picture.png")])
    names = runpy.run_path(str(Path(__file__).parents[1] / "examples" / "intervals.py"))
    outcomes = names["y"][names["test"]]
    assert 0.82 < np.mean((names["low"] <= outcomes) & (outcomes <= names["high"])) < 0.97
    assert plt.imread(tmp_path / "picture.png").std() > 0
