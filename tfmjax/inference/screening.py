"""Screening for tables with more columns than rows, where the solver would otherwise fit chance."""

import dataclasses
from typing import NamedTuple

import numpy as np

from tfmjax.inference.rows import TrainingRows
from tfmjax.inference.units import Units

WIDEST_PRETRAINED = 160
_FEWEST = 8
_MOST = 96
_COMPONENTS = 32


def _ranks(values: np.ndarray) -> np.ndarray:
    """Centred mid-ranks of unit length. A gap takes the middle."""
    known = np.isfinite(values)
    ordered = np.sort(values[known])
    ranks = np.where(known, ordered.searchsorted(values) + ordered.searchsorted(values, "right") - len(ordered), 0)
    return ranks / (np.linalg.norm(ranks) or 1)


def _strongest(rows: TrainingRows) -> np.ndarray:
    """Categories always stay, since their codes have no order to test."""
    y = _ranks(rows.y)
    # The distance from the middle rank finds a U-shaped effect, which the rank itself would miss.
    trends = (_ranks(column) for column in rows.x.T)
    strength = np.sqrt(len(rows)) * np.array([max(abs(r @ y), abs(_ranks(np.abs(r)) @ y)) for r in trends])
    # Hardly any of that many unrelated columns passes this by chance.
    count = np.clip((strength > np.sqrt(2 * np.log(len(strength)))).sum(), _FEWEST, _MOST)
    return np.union1d(np.argsort(-strength)[:count], np.flatnonzero(rows.categorical))


def _tamed(units: Units, x: np.ndarray) -> np.ndarray:
    return np.arcsinh(np.nan_to_num(units.standardise(x)) / 4)


class Screen(NamedTuple):
    """The columns that tell most about the target, and the principal components of all the numeric ones."""

    kept: np.ndarray
    units: Units
    components: np.ndarray

    def __call__(self, x: np.ndarray) -> np.ndarray:
        # Unlike a matrix product, this gives equal rows equal scores, whatever rows come with them.
        scores = np.einsum("rc,kc->rk", np.ascontiguousarray(_tamed(self.units, x)), self.components)
        return np.hstack([x[:, self.kept], scores])

    def reduce(self, rows: TrainingRows) -> TrainingRows:
        categorical = np.pad(rows.categorical[self.kept], (0, len(self.components)))
        return dataclasses.replace(rows, x=self(rows.x), categorical=categorical)


def choose_screen(rows: TrainingRows) -> Screen | None:
    """None, if the model can take all the columns."""
    if rows.x.shape[1] <= max(WIDEST_PRETRAINED, len(rows)):
        return None
    units = Units.of(rows.x)
    z = _tamed(units, rows.x)
    gain = np.divide(1, z.std(axis=0), out=np.zeros(z.shape[1]), where=~rows.categorical & (np.ptp(z, axis=0) > 0))
    z = (z - z.mean(axis=0)) * gain
    values, scores = (part[..., ::-1][..., :_COMPONENTS] for part in np.linalg.eigh(z @ z.T))
    # Independent columns reach this eigenvalue by chance (Marchenko and Pastur, 1967).
    scores = scores[:, values > 1.05 * (np.sqrt(len(z)) + np.sqrt(np.count_nonzero(gain))) ** 2]
    facing = np.where(_ranks(rows.y) @ scores < 0, -1, 1)
    return Screen(_strongest(rows), units, (scores * facing).T @ z * gain)
