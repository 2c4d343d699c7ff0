"""Centring and scaling in float64, so that the model never meets a table's units, offsets or overflows."""

from typing import NamedTuple

import numpy as np

_WILD = 1e5  # in typical deviations from the median


class Units(NamedTuple):
    centre: np.ndarray
    scale: np.ndarray

    @classmethod
    def of(cls, values: np.ndarray) -> "Units":
        """The median of each column, and the median distance from it of the values that differ from it."""
        centre, scale = np.zeros(values.shape[1]), np.ones(values.shape[1])
        for index, column in enumerate(values.T):
            column = np.sort(column[np.isfinite(column)])
            if len(column):
                centre[index] = column[len(column) // 2]
                apart = np.sort(np.abs(column[column != centre[index]] / 2 - centre[index] / 2))
                scale[index] = apart[(len(apart) - 1) // 2] * 2 if len(apart) else 1
        return cls(centre, scale)

    def standardise(self, values: np.ndarray) -> np.ndarray:
        """Infinity counts as missing. Wild values keep their order but not their size."""
        with np.errstate(over="ignore"):
            z = np.clip((np.where(np.isinf(values), np.nan, values) - self.centre) / self.scale, -1e300, 1e300)
        size = np.maximum(np.abs(z), _WILD)
        return np.where(size > _WILD, np.sign(z) * _WILD * (1 + np.log(size / _WILD)), z)
