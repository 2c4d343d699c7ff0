"""A full distribution for each row, from its 999 quantiles."""

from typing import Literal

import numpy as np
from numpy.typing import ArrayLike

from tfmjax import scores
from tfmjax.tails import Tail

LAST = len(scores.LEVELS) - 1
# The probability between neighbouring quantiles, and in each tail.
CELL = scores.LEVELS[0]


class QuantileDistribution:
    """Uniform between neighbouring quantiles, with generalised Pareto tails. Tied quantiles are atoms.

    Args:
        quantiles: `[rows, 999]`, at `scores.LEVELS`. Any leading axes may stand for `rows`. Crossed ones are sorted.
        bounds: `(low, high)`, of which either may be None or infinite. Probability past a bound moves onto it.

    Outcomes are given as one number, `[rows]`, or `[rows or 1, k]`. Levels are given as one number, `[k]` for the same
    levels in every row, or `[rows, k]`. Results are float64, `[rows]` or `[rows, k]`.
    """

    def __init__(self, quantiles: ArrayLike, bounds: tuple[float | None, float | None] | None = None) -> None:
        low, high = (None, None) if bounds is None else bounds
        self.bounds = low, high = -np.inf if low is None else float(low), np.inf if high is None else float(high)
        if not low < high:
            raise ValueError(f"bounds must be (low, high) with low < high, got {bounds}.")
        quantiles = np.asarray(quantiles, float)
        scores.check_quantiles(quantiles)
        if not np.isfinite(quantiles).all():
            first = np.argwhere(~np.isfinite(quantiles))[0].tolist()
            raise ValueError(f"quantiles must be finite, but the one at {first} is {quantiles[tuple(first)]}.")
        if (quantiles[..., 1:] < quantiles[..., :-1]).any():
            quantiles = np.sort(quantiles)
        self.quantiles = quantiles if bounds is None else np.clip(quantiles, low, high)
        self._lower = Tail.fit(self.quantiles, low)
        self._upper = Tail.fit(self.quantiles[..., ::-1], high)

    def __len__(self) -> int:
        return len(self.quantiles[..., 0])

    def __getitem__(self, rows: int | slice | ArrayLike) -> "QuantileDistribution":
        return QuantileDistribution(self.quantiles[np.arange(len(self))[rows]], self.bounds)  # type: ignore[index]

    def __repr__(self) -> str:
        return f"QuantileDistribution(shape={self.quantiles.shape[:-1]}, bounds={self.bounds})"

    def mean(self) -> np.ndarray:
        median = self.quantiles[..., LAST // 2]
        centred = self.quantiles - median[..., None]
        tails = (self._upper.integral(1) - self._lower.integral(1))[..., 0]
        return median + CELL * (centred.sum(axis=-1) + (centred[..., 0] + centred[..., -1]) / 2 + tails)

    def std(self) -> np.ndarray:
        # In units of the range, squares neither overflow nor vanish.
        width = self.quantiles[..., -1:] - self.quantiles[..., :1]
        unit = np.where(width > 0, width, 1)
        centred = (self.quantiles - self.mean()[..., None]) / unit
        left, right = centred[..., :-1], centred[..., 1:]
        total = (np.vecdot(left, left) + np.vecdot(left, right) + np.vecdot(right, right))[..., None] / 3
        for edge, tail in ((-centred[..., :1], self._lower), (centred[..., -1:], self._upper)):
            total += edge**2 + 2 * edge * tail.integral(1) / unit + tail.mean_square(unit)
        return (unit * np.sqrt(CELL * total))[..., 0]

    def cdf(self, y: ArrayLike) -> np.ndarray:
        """`P(Y <= y)`, which includes an atom at `y`. NaN where `y` is NaN."""
        return self._either_side(y)[0]

    def exceedance(self, threshold: ArrayLike) -> np.ndarray:
        """`P(Y > threshold)`, accurate even where `1 - cdf` rounds to zero."""
        return self._either_side(threshold)[1]

    def ppf(self, levels: ArrayLike) -> np.ndarray:
        """The quantiles at levels strictly between 0 and 1, in the order asked."""
        level = self._levels(levels)
        values = self._interpolate(level)[1]
        for side, tail, share, past in (
            (-1, self._lower, level, level < CELL),
            (1, self._upper, 1 - level, level > 1 - CELL),
        ):
            if past.any():
                past, share = (np.broadcast_to(each, values.shape) for each in (past, share))
                values[past] = np.clip(values[past] + side * tail.at(past).excess(share[past] / CELL), *self.bounds)
        return values if np.ndim(levels) else values[..., 0]

    def tail_mean(self, levels: ArrayLike, side: Literal["upper", "lower"] = "upper") -> np.ndarray:
        """The mean of the outcomes above each level's quantile, or below it: the expected shortfall."""
        level = self._levels(levels)
        if side == "lower":
            means = self._mean_below(level)
        elif side == "upper":
            mirrored = QuantileDistribution(-self.quantiles[..., ::-1], (-self.bounds[1], -self.bounds[0]))
            means = -mirrored._mean_below(1 - level)
        else:
            raise ValueError(f"side must be 'upper' or 'lower', got {side!r}.")
        return means if np.ndim(levels) else means[..., 0]

    def sample(self, size: int = 1, random_state: int | np.random.Generator | None = None) -> np.ndarray:
        """`[rows, size]` independent draws."""
        levels = np.random.default_rng(random_state).random((*self.quantiles.shape[:-1], size))
        return self.ppf(np.maximum(levels, np.finfo(float).epsneg))

    def crps(self, y: ArrayLike) -> np.ndarray:
        """`scores.crps` of the quantiles, for one outcome or one for each row."""
        return scores.crps(self.quantiles, self._each_row(y))

    def crls(self, y: ArrayLike) -> np.ndarray:
        """`scores.crls` of the quantiles, for one outcome or one for each row."""
        return scores.crls(self.quantiles, self._each_row(y))

    def _each_row(self, y: ArrayLike) -> np.ndarray:
        return np.asarray(y, float) if np.ndim(y) else np.full(self.quantiles.shape[:-1], y, float)

    def _columns(self, values: np.ndarray, name: str) -> np.ndarray:
        rows = self.quantiles.shape[:-1]
        if values.ndim == 0 or values.shape[:-1] not in (rows, (1,) * len(rows)):
            raise ValueError(
                f"{name} does not fit rows of shape {rows}: got shape {values.shape}. "
                f"For the same values in every row, pass {name}[None]."
            )
        return np.broadcast_to(values, (*rows, values.shape[-1]))

    def _levels(self, levels: ArrayLike) -> np.ndarray:
        level = np.array(levels, float, ndmin=self.quantiles.ndim)
        outside = level[~((level > 0) & (level < 1))]
        if outside.size:
            raise ValueError(f"Levels must lie strictly between 0 and 1, got {outside[0]}.")
        self._columns(level, "levels")  # Only as a check: levels that all rows share are looked up once.
        return level

    def _at(self, index: np.ndarray) -> np.ndarray:
        return np.take_along_axis(self.quantiles, index, axis=-1)

    def _interpolate(self, level: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The index of the last quantile at or before each level, and the value there, held flat off the grid."""
        # The rounding puts a level of the grid exactly on its index.
        position = (level / CELL - 1).round(10).clip(0, LAST)
        index = position.astype(int)
        if (position == index).all():
            return index, self._at(index)
        left, right = self._at(index), self._at(np.minimum(index + 1, LAST))
        return index, np.minimum(left + (position - index) * (right - left), right)

    def _mean_below(self, level: np.ndarray) -> np.ndarray:
        """The integral of the quantile function up to each level, divided by the level."""
        first = self.quantiles[..., :1]
        index, value = self._interpolate(level)
        left = self._at(index) - first
        whole_cells = np.take_along_axis(np.cumsum(self.quantiles - first, axis=-1), index, axis=-1) - left / 2
        last_cell = (level - scores.LEVELS[index]) * (left + (value - first)) / 2
        upper = self._upper.integral(1) - self._upper.integral(np.minimum((1 - level) / CELL, 1))
        lower = self._lower.integral(np.minimum(level / CELL, 1))
        return np.clip(first + (CELL * (whole_cells + upper - lower) + last_cell) / level, *self.bounds)

    def _either_side(self, outcomes: ArrayLike) -> tuple[np.ndarray, np.ndarray]:
        y = self._each_row(outcomes)
        one_each = y.shape == self.quantiles.shape[:-1]
        y = y[..., None] if one_each else self._columns(y, "y")
        # Bisection for the last quantile at or below y, in all rows at once.
        index = np.zeros(y.shape, int)
        for bit in reversed(range(LAST.bit_length())):
            trial = np.minimum(index + 2**bit, LAST - 1)
            index = np.where(self._at(trial) <= y, trial, index)
        left, right = self._at(index), self._at(index + 1)
        width = np.where(right > left, right - left, 1)
        inside = scores.LEVELS[index] + CELL * (np.clip(y, left, right) - left) / width
        first, last = self.quantiles[..., :1], self.quantiles[..., -1:]
        below = np.where(y < first, CELL * self._lower.share_past(np.abs(first - y)) * (y >= self.bounds[0]), inside)
        above = CELL * self._upper.share_past(np.abs(y - last)) * (y < self.bounds[1])
        below, above = np.where(y >= last, 1 - above, below), np.where(y >= last, above, 1 - below)
        return (below[..., 0], above[..., 0]) if one_each else (below, above)
