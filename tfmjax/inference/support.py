"""Where the target can lie, as far as the training rows show."""

from typing import NamedTuple

import numpy as np

from tfmjax.inference.rows import TrainingRows
from tfmjax.model.targets import ATOM_SHARE, LEAST_ATOM_ROWS, is_atom

_TENTH = 99  # the index of the 10% quantile


class Support(NamedTuple):
    atoms: np.ndarray  # every value, if the target is discrete; otherwise those that many rows share
    discrete: bool
    low: float
    high: float
    feature_range: tuple[np.ndarray, np.ndarray]

    @classmethod
    def of(cls, rows: TrainingRows) -> "Support":
        values, counts = np.unique(rows.y, return_counts=True)
        heavy = is_atom(counts, len(rows))
        # The share of values seen once estimates the chance that a new row brings a new value.
        discrete = (counts == 1).sum() + 0.5 <= ATOM_SHARE * len(rows) and len(rows) >= LEAST_ATOM_ROWS * len(values)
        positive = values[0] >= 0 and len(rows) >= 4 * LEAST_ATOM_ROWS
        low, high = values[0] if heavy[0] else 0 if positive else -np.inf, values[-1] if heavy[-1] else np.inf
        feature_range = np.fmin.reduce(rows.x), np.fmax.reduce(rows.x)
        return cls(values if discrete else values[heavy], bool(discrete), low, high, feature_range)

    def bounds(self, x: np.ndarray, quantiles: np.ndarray) -> np.ndarray:
        """`[rows, 2]`. A trend that carries a row from outside the training range past a bound lifts that bound.

        An atom at zero is never lifted: counts and amounts stop there.
        """
        outside = ((x < self.feature_range[0]) | (x > self.feature_range[1])).any(axis=1)
        below = outside & (quantiles[:, -1 - _TENTH] < self.low) & (0 not in self.atoms[:1])
        above = outside & (quantiles[:, _TENTH] > self.high)
        return np.column_stack([np.where(below, -np.inf, self.low), np.where(above, np.inf, self.high)])

    def settle(self, quantiles: np.ndarray, bounds: np.ndarray, tolerance: float) -> np.ndarray:
        """Keeps ordered quantiles within the bounds, and moves those on or about an atom onto it."""
        quantiles = np.clip(quantiles, bounds[:, :1], bounds[:, 1:])
        if len(self.atoms):
            nearest = self.atoms[np.searchsorted((self.atoms[1:] + self.atoms[:-1]) / 2, quantiles)]
            close = np.abs(nearest - quantiles) <= tolerance
            if self.discrete:
                close |= (quantiles > self.atoms[0]) & (quantiles < self.atoms[-1])
            np.copyto(quantiles, nearest, where=close)
        return quantiles
