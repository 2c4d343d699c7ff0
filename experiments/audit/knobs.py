"""The three knobs that the published recipe tried and rejected. It gives no formulas, so these are our reading.

Each takes ordered quantiles, and the range of the training targets.
"""

import numpy as np
from scipy import ndimage

from tfmjax.scores import LEVELS, MEDIAN

_WINDOW = 51
_MARGIN = 0.1


def smooth(quantiles: np.ndarray, _: float) -> np.ndarray:
    """A moving average over 5% of the levels."""
    # A running sum would leave rounding errors between tied quantiles, and the old CRPS tells ties from near ties.
    return ndimage.convolve1d(quantiles, np.full(_WINDOW, 1 / _WINDOW), axis=1, mode="nearest")


def add_tail_margin(quantiles: np.ndarray, target_range: float) -> np.ndarray:
    """The outermost quantile on each side moves out by a tenth of the range."""
    return quantiles + _MARGIN * target_range * np.r_[-1, np.zeros(len(LEVELS) - 2), 1]


def sharpen(quantiles: np.ndarray, _: float) -> np.ndarray:
    """The middle 80% of the quantiles are tied at the median."""
    return np.where((LEVELS > 0.1) & (LEVELS < 0.9), quantiles[:, MEDIAN, None], quantiles)
