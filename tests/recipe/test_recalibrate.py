import numpy as np
import pytest
from scipy import stats
from scipy.special import ndtri

from tfmjax.recipe import RecipeSettings
from tfmjax.recipe.recalibrate import choose_levels, relevel
from tfmjax.scores import LEVELS

DEFAULTS, UNBRAKED = RecipeSettings(), RecipeSettings(min_significance=0)


def test_a_true_forecast_of_counts_is_left_alone():
    quantiles, y = np.tile(stats.poisson.ppf(LEVELS, 1), (1000, 1)), np.random.default_rng(5).poisson(1, 1000)
    assert choose_levels(quantiles, y, DEFAULTS)[0] is None


@pytest.mark.parametrize(
    "truth",
    [stats.laplace(0, 0.75), stats.gennorm(4, 0, 1.5), stats.gumbel_r(-0.4, 0.8), stats.norm(0.5, 1)],
    ids=["heavy tails", "light tails", "skew", "bias"],
)
def test_recalibration_mends_the_middle_and_the_tails(normal_forecasts, truth):
    levels, report = choose_levels(*normal_forecasts(truth.ppf((np.arange(1000) + 0.5) / 1000)), DEFAULTS)
    assert report["kept"] and report["gain"] > 0 and (np.diff(levels) >= 0).all()
    reached = truth.cdf(relevel(ndtri(LEVELS)[None], levels)[0])
    assert np.abs(reached - LEVELS).max() < np.abs(truth.cdf(ndtri(LEVELS)) - LEVELS).max() / 2
    for outside, tolerance in ((250, 0.03), (50, 0.015), (10, 0.01)):
        assert reached[-outside] - reached[outside - 1] == pytest.approx(1 - outside / 500, abs=tolerance)


def test_few_rows_move_the_levels_less(normal_forecasts, even_errors):
    chosen = [choose_levels(*normal_forecasts(1.3 * even_errors(rows)), UNBRAKED)[0] for rows in (30, 100, 1000)]
    stretches = [ndtri(levels[949]) / ndtri(0.95) for levels in chosen]
    assert 1 <= stretches[0] < 1.1 and stretches[0] < stretches[1] < stretches[2] == pytest.approx(1.3, abs=0.03)


@pytest.mark.parametrize("rows", [5, 40, 200])
def test_a_calibrated_forecast_is_seldom_touched(normal_forecasts, rows):
    tables = (normal_forecasts(np.random.default_rng(seed).normal(size=rows)) for seed in range(10, 30))
    assert sum(choose_levels(*table, DEFAULTS)[1]["kept"] for table in tables) <= 1


def test_calibration_is_not_bought_with_much_of_the_score(normal_forecasts, even_errors):
    """Narrow forecasts for small rows, and true ones for the large rows that make up the score."""
    quantiles, y = normal_forecasts(np.r_[2.5 * even_errors(300), even_errors(100)])
    size = np.repeat([1, 1000], [300, 100])
    levels, report = choose_levels(size[:, None] * quantiles, size * y, DEFAULTS)
    assert levels is None and report["brake"] == "no gain" and report["significance"] > 5
