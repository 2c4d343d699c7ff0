"""Screening for tables with too many columns for their rows, where the GP would otherwise fit chance."""

import dataclasses
from typing import NamedTuple

import numpy as np

from tfmjax.inference.blocks import in_blocks
from tfmjax.inference.rows import DuplicateGroups, TrainingRows
from tfmjax.inference.shapes import EXPERT_ROWS
from tfmjax.inference.units import Units

WIDEST_PRETRAINED = 160
_FEWEST = 8
_MOST = 96
_PASSES = 4
_COMPONENTS = 31
_MOST_TESTED_ROWS = 10_000
_BLOCK = 1024


def ranks(values: np.ndarray) -> np.ndarray:
    """Centred mid-ranks of unit length. A gap takes the middle."""
    known = np.isfinite(values)
    ordered = np.sort(values[known])
    centred = np.where(known, ordered.searchsorted(values) + ordered.searchsorted(values, "right") - len(ordered), 0)
    return centred / (np.linalg.norm(centred) or 1)


def _strongest(rows: TrainingRows) -> np.ndarray:
    """Chosen in passes, each against what the earlier ones left. Categories always stay: their codes have no order."""
    trends = np.array([ranks(column) for column in rows.x.T])
    # The distance from the middle rank finds a U-shaped effect, which the rank itself would miss.
    effects = np.stack([trends, [ranks(np.abs(trend)) for trend in trends]])
    y = left = ranks(rows.y)
    chosen = np.zeros(0, int)
    for _ in range(_PASSES):
        strength = np.abs(effects @ left).max(axis=0) * np.sqrt(len(rows)) / (np.linalg.norm(left) + 1e-9)
        strength[chosen] = 0
        # Hardly any of that many unrelated columns passes this by chance.
        count = max((strength > np.sqrt(2 * np.log(len(strength)))).sum(), _FEWEST - len(chosen))
        chosen = np.append(chosen, np.argsort(-strength)[:count])[:_MOST]
        design = effects[:, chosen].reshape(-1, len(rows)).T
        left = y - design @ np.linalg.lstsq(design, y)[0]
    return np.union1d(chosen, np.flatnonzero(rows.categorical))


def _tamed(units: Units, x: np.ndarray) -> np.ndarray:
    return np.arcsinh(np.nan_to_num(units.standardise(x)) / 4)


class Screen(NamedTuple):
    """The columns that tell most about the target, and weighted sums of all the numeric ones."""

    kept: np.ndarray
    units: Units
    centre: np.ndarray
    sums: np.ndarray

    def __call__(self, x: np.ndarray) -> np.ndarray:
        def sums(block: slice) -> np.ndarray:
            # Unlike a matrix product, this gives equal rows equal sums, whatever rows come with them.
            return np.einsum("rc,kc->rk", np.ascontiguousarray(_tamed(self.units, x[block]) - self.centre), self.sums)

        return np.hstack([x[:, self.kept], in_blocks(sums, len(x), _BLOCK)])


def too_wide(rows: int, columns: int) -> bool:
    return columns > max(WIDEST_PRETRAINED, min(rows, EXPERT_ROWS) // 2)


def spaced(index: np.ndarray, most: int) -> np.ndarray:
    return index[np.linspace(0, len(index) - 1, min(len(index), most)).astype(int)]


def _ridge(gram: np.ndarray, free: np.ndarray, y: np.ndarray) -> tuple[np.ndarray, np.ndarray] | None:
    """Ridge regression beside the unpenalised columns `free`, or None if it gains no more than chance would.

    It gives the dual weights, and each row's value without that row. The value leaves out the part of `free`.
    """
    from scipy.linalg import null_space

    basis = null_space(free.T)
    if basis.shape[1] < _FEWEST:
        return None
    values, vectors = np.linalg.eigh(basis.T @ gram @ basis)
    values, vectors = np.maximum(values, 1e-9), basis @ vectors
    spectra, turned = values + np.geomspace(1e-2, 1e4, 37)[:, None] * values.mean(), y @ vectors
    deviances = len(values) * np.log((turned**2 / spectra).mean(axis=1) + 1e-300) + np.log(spectra).sum(axis=1)
    if deviances[-1] - deviances.min() < 9:
        return None
    precision = vectors / spectra[deviances.argmin()] @ vectors.T
    weights = precision @ y
    return weights, gram @ weights - np.vecdot(gram, precision) * weights / (np.diag(precision) + 1e-30)


def screen(rows: TrainingRows) -> tuple[Screen, TrainingRows]:
    """The screen, and the rows as it leaves them.

    The sums are the principal components, and a ridge regression on what the kept columns leave unexplained. That
    gathers effects too weak to be found singly. Its own rows, and their duplicates, get its left-out mean.
    """
    group, distinct = DuplicateGroups.of(rows.x)
    kept = _strongest(rows.take(spaced(distinct, _MOST_TESTED_ROWS)))
    fitted = spaced(np.arange(len(distinct)), EXPERT_ROWS)
    sample = rows.take(distinct[fitted])
    units = Units.of(sample.x)
    z, y = _tamed(units, sample.x), _tamed(Units.of(sample.y[:, None]), sample.y[:, None])[:, 0]
    centre, varies = z.mean(axis=0), ~rows.categorical & (np.ptp(z, axis=0) > 0)
    gain = np.divide(1, z.std(axis=0), out=np.zeros(len(centre)), where=varies)
    z, y = (z - centre) * gain, y - y.mean()
    gram = z @ z.T

    values, vectors = np.linalg.eigh(gram)
    # Independent columns reach this eigenvalue by chance (Marchenko and Pastur, 1967).
    leading = vectors[:, values > 1.05 * (np.sqrt(len(z)) + np.sqrt(varies.sum())) ** 2][:, -_COMPONENTS:]
    ridge = _ridge(gram, np.column_stack([z[:, kept], leading, np.ones(len(z))]), y)
    duals = np.column_stack([leading * np.where(y @ leading < 0, -1, 1), *(ridge or ())[:1]])
    chosen = Screen(kept, units, centre, duals.T @ z * gain)

    x = chosen(rows.x)
    if ridge:
        sums = x[distinct, -1]
        sums[fitted] = ridge[1]
        x[:, -1] = sums[group]
    return chosen, dataclasses.replace(rows, x=x, categorical=np.pad(rows.categorical[kept], (0, len(chosen.sums))))
