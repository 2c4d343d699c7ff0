"""Copied records, exact or not. Each vouches for its original, which makes a table look free of noise."""

from collections.abc import Sequence

import numpy as np

from tfmjax.inference.rows import DuplicateGroups
from tfmjax.inference.units import Units

_LEAST_ORIGINALS = 40
_MANY, _KEPT = 0.25, 0.1  # copies per original: from which they mislead, and which still show that copies agree
_NEIGHBOURS = 32
_NEAR = 0.03  # of the distance to the last of those neighbours
_DIMENSIONS = 6
_PROBES = 256
_SAME_TARGET = 0.01  # of the typical deviation
_DISAGREEMENT = 0.05  # among copies, as a share of that among any two rows


def surplus_copies(x: np.ndarray, y: np.ndarray, row_numbers: Sequence[int] = ()) -> np.ndarray:
    """Marks the copies, if they are many. Equal rows whose targets differ are replicates, and all stay.

    So do a few exact copies, which the model solves for as one, and which show it that equal rows agree.
    """
    surplus, rows, random = np.zeros(len(y), bool), np.arange(len(y)), np.random.default_rng(0)
    if len(y) < (1 + _MANY) * _LEAST_ORIGINALS:
        return surplus
    original = _originals(np.delete(x, row_numbers, axis=1) if row_numbers else x, random)
    z = Units.of(y[:, None]).standardise(y[:, None])[:, 0]
    repeated, agrees = original != rows, np.abs(z - z[original]) < _SAME_TARGET
    copies, originals = np.flatnonzero(repeated & agrees), np.count_nonzero(~repeated)
    if originals >= _LEAST_ORIGINALS and len(copies) > _MANY * originals:
        by_chance = np.mean(np.abs(z - random.permutation(z)) >= _SAME_TARGET)
        surplus[copies] = 1 - agrees[repeated].mean() < _DISAGREEMENT * by_chance
        few = random.permutation(copies)[: int(_KEPT * originals)]
        surplus[few[np.isclose(x[few], x[original[few]], 0, 0, equal_nan=True).all(axis=1)]] = False
    return surplus


def _originals(x: np.ndarray, random: np.random.Generator) -> np.ndarray:
    """For each row, the first of those that are equal to it, or far nearer to it than rows are to their neighbours."""
    from scipy.spatial import KDTree

    label, first = DuplicateGroups.of(x)
    if len(first) <= _NEIGHBOURS:
        return first[label]
    # A random projection keeps distances well enough, and a tree is fast only in a few dimensions.
    points = np.zeros((len(first), _DIMENSIONS))
    for column in x.T:
        values = np.nan_to_num(column[first], nan=0, posinf=0, neginf=0)
        values = values / (np.abs(values).max() or 1)
        points += np.outer((values - values.mean()) / (values.std() or 1), random.normal(size=_DIMENSIONS))
    tree = KDTree(points, balanced_tree=False)

    def near(index: np.ndarray) -> np.ndarray:
        distance, neighbour = tree.query(points[index], _NEIGHBOURS)
        close = distance <= _NEAR * distance[:, -1:]
        # Chance puts rows at every distance. Copies leave the next tenfold of it empty.
        apart = ~(~close & (distance < 10 * np.where(close, distance, 0).max(axis=1, keepdims=True))).any(axis=1)
        return np.where(close & apart[:, None], first[neighbour], first[index, None]).min(axis=1)

    probes = random.permutation(len(first))[:_PROBES]
    return near(np.arange(len(first)))[label] if np.mean(near(probes) != first[probes]) > _KEPT else first[label]
