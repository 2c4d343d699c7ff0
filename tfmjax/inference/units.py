"""Centring and scaling in float64, so that the model never meets a table's units, offsets or overflows."""

from typing import NamedTuple

import numpy as np

from tfmjax.inference import shapes
from tfmjax.inference.rows import TrainingRows
from tfmjax.table import pad

_WILD = 1e5  # in typical deviations from the median
_INFLATION = (10, 2e4)  # Variance inflation factors: past the second, a column is an exact sum of others.
_ROWS_PER_COLUMN, _MOST_CONTRASTS = 5, 16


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


def _contrasts(z: np.ndarray, categorical: np.ndarray) -> np.ndarray:
    """What each nearly collinear column holds beyond the others. A kernel on the columns themselves hardly sees it."""
    usable = np.flatnonzero(~categorical & (np.ptp(z, axis=0) > 0))  # A gap makes the range NaN.
    if not 1 < len(usable) < len(z) / _ROWS_PER_COLUMN:
        return np.zeros((z.shape[1], 0))
    precision = np.linalg.inv(np.corrcoef(z[:, usable].T) + np.eye(len(usable)) / (5 * _INFLATION[1]))
    inflation = precision.diagonal()
    chosen = [each for each in np.argsort(-inflation) if _INFLATION[0] < inflation[each] < _INFLATION[1]][
        :_MOST_CONTRASTS
    ]
    contrasts = np.zeros((z.shape[1], len(chosen)))
    contrasts[usable] = precision[:, chosen] / z[:, usable].std(axis=0)[:, None] / np.sqrt(inflation[chosen])
    return contrasts


def _moments(y: np.ndarray) -> tuple[float, float]:
    """The mean and the standard deviation, without overflow."""
    reach = np.abs(y - y[0]).max() or 1.0
    near = (y - y[0]) / reach
    return y[0] + reach * near.mean(), reach * (near.std() or 1.0)


class Scaling(NamedTuple):
    """How a table is put to the model, which sees `(y - centre) / scale`. Scales may be negative."""

    units: Units
    centre: float
    scale: float
    contrasts: np.ndarray  # [columns, features]: further features, as sums of the standardised columns

    @classmethod
    def of(cls, rows: TrainingRows, member: int, *, with_contrasts: bool = False) -> "Scaling":
        """Members after the first mirror the target and some columns. The table is the same; the errors differ."""
        units, (centre, scale) = Units.of(rows.x), _moments(rows.y)
        if member:
            # Each column's sign follows from its own values, so the order of the columns still does not matter.
            agreeing = np.count_nonzero(units.standardise(rows.x) * np.sign(rows.y - centre)[:, None] > 0, axis=0)
            units = units._replace(
                scale=units.scale * np.where((agreeing >> (member - 1) // 2) & 1 == member % 2, -1, 1)
            )
        contrasts = (
            _contrasts(units.standardise(rows.x), rows.categorical)
            if with_contrasts
            else np.zeros((rows.x.shape[1], 0))
        )
        return cls(units, centre, scale * (-1) ** member, contrasts)

    def features(self, x: np.ndarray, rows: int) -> np.ndarray:
        z = self.units.standardise(x)
        if (used := self.contrasts.any(axis=1)).any():
            # Unlike a matrix product, this gives equal rows equal sums, whatever rows come with them.
            z = np.hstack([z, np.einsum("rc,kc->rk", np.ascontiguousarray(z[:, used]), self.contrasts[used].T.copy())])
        return pad(z, (rows, shapes.padded_columns(z.shape[1])))

    def targets(self, y: np.ndarray | None, rows: int) -> np.ndarray:
        return np.full(rows, np.nan) if y is None else pad((y - self.centre) / self.scale, (rows,))
