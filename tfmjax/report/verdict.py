"""Whether forecasts held, in plain words."""

from typing import NamedTuple

import numpy as np

from tfmjax.distribution import QuantileDistribution
from tfmjax.plots import share_below

_ERRORS = 2.5  # Standard errors. Sound forecasts then fail one of the two checks in about one report in fifty.
# With many rows, a miss that matters to nobody would be significant.
_COVERAGE_SLACK, _BIAS_SLACK = 0.04, 0.1  # The second is in root mean square errors.
_TOTAL_SLACK = 0.05


class Finding(NamedTuple):
    failed: bool
    sentence: str


def judge_coverage(forecast: QuantileDistribution, y: np.ndarray) -> Finding:
    low, high = forecast.ppf([0.05, 0.95]).T
    covered, slack = np.mean((low <= y) & (y <= high)), max(_ERRORS * np.sqrt(0.9 * 0.1 / len(y)), _COVERAGE_SLACK)
    held = f"The 90% intervals held {covered:.0%} of the outcomes"
    if covered < 0.9 - slack:
        return Finding(True, f"{held}: they are too narrow, or in the wrong place.")
    # An interval's ends count as inside, so on few values a true forecast holds more than its share.
    if np.ptp(share_below(forecast, y, np.array([0.05, 0.95]))) > 0.9 + slack:
        return Finding(False, f"{held}: they are safe, but wider than they need be.")
    return Finding(False, f"{held}, as they should.")


def judge_bias(mean: np.ndarray, y: np.ndarray) -> Finding:
    errors, is_amount = mean - y, y.min() >= 0 and y.any()
    bias, size = errors.mean(), np.sqrt(np.mean(errors**2))
    side = "low" if bias < 0 else "high"
    found = (
        f"The forecast total is {abs(bias) / y.mean():.1%} too {side}"
        if is_amount
        else f"The means are {abs(bias):.3g} too {side} on average"
    )
    if abs(bias) <= _ERRORS * errors.std() / np.sqrt(len(y)):
        return Finding(False, f"{found}, which chance explains.")
    if abs(bias) <= _BIAS_SLACK * size and not (is_amount and abs(bias) > _TOTAL_SLACK * y.mean()):
        return Finding(False, f"{found}, which is little beside a row's error.")
    return Finding(True, f"{found}, which is more than rows that err independently would give.")
