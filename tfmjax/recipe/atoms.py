"""Recalibration of the probability at a floor or a cap, such as that of no claim. It is a logistic intercept."""

from typing import NamedTuple

import numpy as np
from scipy.special import expit, logit

from tfmjax.distribution import CELL, QuantileDistribution
from tfmjax.scores import LEVELS

_LEAST_SHARE = 0.1
_SHIFTS = np.linspace(-3, 3, 241)
_OTHERS = np.linspace(0, 1, 9)
_RESOLVED = 0.01  # With less probability, a row has too few quantiles to show the other values' distribution.


class AtomShift(NamedTuple):
    atom: float
    side: int  # 1 if the other values lie above it, and -1 if below
    shift: float  # in the log odds of another value
    others: list[float]  # quantiles of the other values, from the outermost

    def chance(self, quantiles: np.ndarray) -> np.ndarray:
        """Of another value."""
        count = np.count_nonzero(self.side * quantiles > self.side * self.atom, axis=1)
        return CELL * (count + 0.5)

    def apply(self, quantiles: np.ndarray) -> np.ndarray:
        """The other values keep their distribution. Rows that have left the atom, or lie past it, stay as they are."""
        rows = quantiles[:, :: self.side][:, 0] == self.atom
        before = self.chance(quantiles[rows])[:, None]
        after, outward = expit(logit(before) + self.shift), LEVELS[:: -self.side]
        moved = np.minimum(outward * before / after, 1 - CELL)
        quantiles, forecast = quantiles.copy(), QuantileDistribution(quantiles[rows])
        # Between the atom and the first quantile past it, the grid would give values that lie in neither.
        moved = np.where(outward < after, np.minimum(moved, np.maximum(before - CELL / 2, CELL / 2)), 1 - CELL)
        own = forecast.ppf(1 - moved if self.side > 0 else moved)
        common = np.interp(outward / after, _OTHERS, self.others)
        quantiles[rows] = np.where((before < _RESOLVED) & (outward < after) & (self.shift > 0), common, own)
        return quantiles


def choose_atom_shifts(quantiles: np.ndarray, y: np.ndarray, share: float) -> tuple[AtomShift, ...]:
    """Each makes the expected count of other values the observed one, shrunk as far as chance explains the gap.

    `share` of the rows were held out. If all were, each in its turn, a sound model would leave no gap at all.
    """
    found: list[AtomShift] = []
    for atom, side in ((y.min(), 1), (y.max(), -1)):
        if not _LEAST_SHARE <= np.mean(y == atom) < 1 or (found and len(np.unique(y)) == 2):
            continue
        chance, observed = AtomShift(atom, side, 0, []).chance(quantiles), np.count_nonzero(y != atom)
        evidence = (observed - chance.sum()) ** 2 / (chance @ (1 - chance))
        if evidence > (by_chance := 1 / share - 1):
            shift = np.interp(observed, expit(logit(chance) + _SHIFTS[:, None]).sum(axis=1), _SHIFTS)
            others = np.quantile(y[y != atom], _OTHERS[::-side]).tolist()
            found.append(AtomShift(float(atom), side, float(shift * (1 - by_chance / evidence)), others))
    return tuple(found)
