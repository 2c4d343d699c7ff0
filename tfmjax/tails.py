"""Generalised Pareto tails, which continue a forecast past its outermost quantile."""

import dataclasses

import numpy as np
from scipy.special import boxcox, inv_boxcox

# The shape is read from the quantiles that leave 0.1%, 0.4% and 1.6% outside.
STEP = 4
# From a uniform distribution's abrupt end to just short of an infinite variance, which starts at 0.5.
SHAPE_RANGE = (-1.0, 0.45)


@dataclasses.dataclass(frozen=True)
class Tail:
    """The excess over the outermost quantile, given that it is passed. Fields have shape `[..., 1]`.

    The excess passes `x` with probability `(1 + shape * x / scale) ** (-1 / shape)`. What would lie past `limit`
    becomes an atom there. A tail of scale zero is an atom at zero.
    """

    scale: np.ndarray
    shape: np.ndarray
    limit: np.ndarray

    @classmethod
    def fit(cls, outermost: np.ndarray, bound: float) -> "Tail":
        """Pickands' estimator, exact for Pareto, exponential and uniform tails. `outermost` runs inward."""
        edge, middle, inner = (outermost[..., rank - 1, None] for rank in (1, STEP, STEP**2))
        outer_gap, inner_gap = np.abs(edge - middle), np.abs(middle - inner)
        # Tied quantiles say nothing about the shape, so they get an exponential tail.
        untied = (outer_gap > 0) & (inner_gap > 0)
        growth = np.log(np.where(untied, outer_gap, 1)) - np.log(np.where(untied, inner_gap, 1))
        shape = np.clip(growth / np.log(STEP), *SHAPE_RANGE)
        return cls(outer_gap / boxcox(STEP, -shape), shape, np.abs(bound - edge))

    def at(self, mask: np.ndarray) -> "Tail":
        """The tail of each true entry of a `[..., k]` mask."""
        return Tail(*(np.broadcast_to(field, mask.shape)[mask] for field in (self.scale, self.shape, self.limit)))

    def excess(self, share: np.ndarray) -> np.ndarray:
        """The excess that this share of the tail passes."""
        return np.minimum(self._unlimited_excess(share), self.limit)

    def share_past(self, excess: np.ndarray) -> np.ndarray:
        """The share of the tail that would pass `excess` if there were no limit."""
        with np.errstate(over="ignore"):
            share = inv_boxcox(-excess / np.where(self.scale > 0, self.scale, 1), -self.shape)
        # A negative shape ends the tail, and past that end the power is NaN.
        return np.where(self.scale > 0, np.nan_to_num(share), 0)

    def integral(self, share: np.ndarray | float) -> np.ndarray:
        """The integral of `excess` from 0 to `share`; at 1, the mean excess."""
        stopped, limit = self._atom()
        stopped = np.minimum(stopped, share)
        return self._unlimited_integral(share) - self._unlimited_integral(stopped) + stopped * limit

    def mean_square(self, unit: np.ndarray) -> np.ndarray:
        """The mean of `(excess / unit) ** 2`."""
        stopped, limit = self._atom()
        scale, limit = self.scale / unit, limit / unit
        scale_at_limit = scale + self.shape * limit
        unlimited = (scale**2 - stopped * scale_at_limit**2) / (1 - 2 * self.shape)
        return 2 * (unlimited - stopped * limit * scale_at_limit) / (1 - self.shape)

    def _atom(self) -> tuple[np.ndarray, np.ndarray]:
        """The share stopped at the limit, and the limit: zero where nothing reaches it, as it may be infinite."""
        stopped = self.share_past(self.limit)
        return stopped, np.where(stopped > 0, self.limit, 0)

    def _unlimited_excess(self, share: np.ndarray | float) -> np.ndarray:
        return -self.scale * boxcox(share, -self.shape)

    def _unlimited_integral(self, share: np.ndarray | float) -> np.ndarray:
        excess = self._unlimited_excess(np.where(np.asarray(share) > 0, share, 1))
        return share * (self.scale + excess) / (1 - self.shape)
