"""Where the target can lie, as far as the training rows show."""

from typing import NamedTuple

import numpy as np

_ATOM_SHARE = 0.02
_LEAST_EVIDENCE = 5  # rows, before an atom is believed


class Support(NamedTuple):
    atoms: np.ndarray  # every value, if the target is discrete; otherwise those that many rows share
    discrete: np.ndarray
    bounds: np.ndarray

    @classmethod
    def of(cls, y: np.ndarray) -> "Support":
        values, counts = np.unique(y, return_counts=True)
        # The share of values seen once estimates the chance that a new row brings a new value.
        discrete = (counts == 1).sum() + 0.5 <= _ATOM_SHARE * len(y) and len(y) >= _LEAST_EVIDENCE * len(values)
        heavy = counts >= max(_ATOM_SHARE * len(y), _LEAST_EVIDENCE)
        positive = values[0] >= 0 and len(y) >= 4 * _LEAST_EVIDENCE
        bounds = values[0] if heavy[0] else 0 if positive else -np.inf, values[-1] if heavy[-1] else np.inf
        return cls(values if discrete else values[heavy], np.array(discrete), np.array(bounds, float))

    def settle(self, quantiles: np.ndarray, tolerance: float) -> np.ndarray:
        """Keeps ordered quantiles within the bounds, and moves those on or about an atom onto it."""
        quantiles = np.clip(quantiles, *self.bounds)
        if len(self.atoms):
            nearest = self.atoms[np.searchsorted((self.atoms[1:] + self.atoms[:-1]) / 2, quantiles)]
            close = np.abs(nearest - quantiles) <= tolerance
            if self.discrete:
                close |= (quantiles > self.atoms[0]) & (quantiles < self.atoms[-1])
            quantiles = np.where(close, nearest, quantiles)
        return quantiles
