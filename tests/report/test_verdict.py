import numpy as np
import pytest
from scipy import stats

from tfmjax import QuantileDistribution
from tfmjax.report.verdict import judge_bias, judge_coverage
from tfmjax.scores import LEVELS

Y = 10 + stats.norm.ppf((np.arange(1000) + 0.5) / 1000)


@pytest.mark.parametrize(
    ("spread", "failed", "words"), [(0.45, True, "held 54%"), (1, False, "as they should"), (2, False, "wider")]
)
def test_only_narrow_intervals_fail(spread, failed, words):
    finding = judge_coverage(QuantileDistribution(np.tile(stats.norm.ppf(LEVELS, 10, spread), (1000, 1))), Y)
    assert finding.failed == failed and words in finding.sentence


def test_a_true_forecast_of_a_count_is_not_called_wide():
    forecast = QuantileDistribution(np.tile(stats.poisson.ppf(LEVELS, 0.5), (999, 1)))
    assert "as they should" in judge_coverage(forecast, forecast.quantiles[0]).sentence


@pytest.mark.parametrize(
    ("mean", "shift", "failed", "words"),
    [(7.5, 0, True, "25.0% too low"), (10.02, 0, False, "chance explains"), (11, -10, True, "1 too high on average")],
)
def test_a_bias_is_told_as_a_share_of_the_total_where_that_has_a_meaning(mean, shift, failed, words):
    finding = judge_bias(np.full(1000, mean + shift), Y + shift)
    assert finding.failed == failed and words in finding.sentence
