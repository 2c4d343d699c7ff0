"""What the training targets show of the values that a new one can take. A forecast that disagrees overrules it."""

from typing import NamedTuple

import numpy as np

from tfmjax.inference.rows import TrainingRows
from tfmjax.model.head import FAR_FROM_KNOTS
from tfmjax.model.targets import LEAST_ATOM_ROWS, is_atom
from tfmjax.scores import TENTH

_LEAST_ROWS = 20  # Fewer may be positive, or whole, by chance.
_CATCHMENT = 0.005  # A heavy atom takes the quantiles around it, as far as this share of the rows reaches.
_EMPTY_GAP = 12  # rows
_NEGATIVE = 3  # typical errors below zero, from which a forecast overrules a target that was merely always positive


class Support(NamedTuple):
    atoms: np.ndarray  # the values that several rows share
    catchments: np.ndarray  # [2, atoms]: the ends of the range of quantiles that stand for each
    step: float  # of a lattice through the least value that holds them all, or zero
    ends: np.ndarray  # the least and the greatest value
    capped: np.ndarray  # whether each is a heavy atom
    positive: bool
    feature_range: tuple[np.ndarray, np.ndarray]

    @classmethod
    def of(cls, rows: TrainingRows) -> "Support":
        y, enough = np.sort(rows.y), len(rows) >= _LEAST_ROWS
        values, first, counts = np.unique(y, return_index=True, return_counts=True)
        step = _step(values) if enough and len(values) < len(y) else 0.0
        heavy, repeated = is_atom(counts, len(y)), counts >= LEAST_ATOM_ROWS
        margin = 0 if step else int(_CATCHMENT * len(y))
        middles = values[:-1] / 2 + values[1:] / 2
        # On a lattice, points may go unseen by chance, unless many rows should have fallen on them.
        empty = (np.diff(values) / step - 1) * np.minimum(counts[:-1], counts[1:]) >= _EMPTY_GAP if step else True
        reach = (
            np.r_[values[0], np.where(empty, middles, values[1:])],
            np.r_[np.where(empty, middles, values[:-1]), values[-1]],
        )
        around = y[np.clip([first - margin, first + counts - 1 + margin], 0, len(y) - 1)]
        # An atom at an end needs no margin: the quantiles beyond it fall onto it.
        around = np.where(heavy & (first > 0) & (first + counts < len(y)), around, values)
        low = np.minimum(reach[0], around[0])[repeated]
        high = np.maximum(reach[1], around[1])[repeated]
        atoms = values[repeated]
        between = atoms[:-1] / 2 + atoms[1:] / 2
        low[1:], high[:-1] = np.maximum(low[1:], between), np.minimum(high[:-1], between)
        return cls(
            atoms,
            np.stack([low, high]),
            step,
            y[[0, -1]],
            heavy[[0, -1]],
            bool(enough and y[0] >= 0),
            (np.fmin.reduce(rows.x), np.fmax.reduce(rows.x)),
        )

    def bounds(self, x: np.ndarray, quantiles: np.ndarray, error: float) -> np.ndarray:
        """`[rows, 2]`, given the typical error. A bound holds for the rows whose forecast gives no reason to doubt it.

        Rows at a cap are censored, so a forecast past it is ordinary unless the row is outside the training range
        too. An atom at zero always holds: counts and amounts stop there.
        """
        outside = ((x < self.feature_range[0]) | (x > self.feature_range[1])).any(axis=1)
        (low, high), top, bottom = self.ends, quantiles[:, -1 - TENTH], quantiles[:, TENTH]
        floor = np.where(self.positive & (top > -_NEGATIVE * error), 0, -np.inf)
        floor = np.where(self.capped[0] & ~(outside & (top < low) & (low != 0)), low, floor)
        return np.column_stack([floor, np.where(self.capped[1] & ~(outside & (bottom > high)), high, np.inf)])

    def settle(self, quantiles: np.ndarray, bounds: np.ndarray, error: float) -> np.ndarray:
        """Moves ordered quantiles into the bounds, and onto atoms and the lattice unless that is far for the error."""
        settled = quantiles
        if self.step:
            settled = self.ends[0] + self.step * np.round((quantiles - self.ends[0]) / self.step)
        if len(self.atoms):
            low, high = self.catchments + 1e-6 * self.step * np.array([[-1], [1]])
            nearest = np.maximum(low.searchsorted(settled, "right") - 1, 0)
            settled = np.where((settled >= low[nearest]) & (settled <= high[nearest]), self.atoms[nearest], settled)
        if settled is not quantiles:
            settled = np.where(np.abs(settled - quantiles) <= FAR_FROM_KNOTS * error, settled, quantiles)
            np.maximum.accumulate(settled, axis=1, out=settled)
        return np.clip(settled, bounds[:, :1], bounds[:, 1:])


def _step(values: np.ndarray) -> float:
    """The least gap, if every value is a whole number of those from the first; otherwise 1 for whole numbers."""
    gaps = np.diff(values)
    if len(gaps) > 1 and np.ptp(values) < 1e6 * gaps.min():
        steps = (values - values[0]) / gaps.min()
        if np.abs(steps - np.round(steps)).max() < 1e-4:
            return float(np.ptp(values) / np.round(steps[-1]))
    return float((values == np.round(values)).all())
