"""Errors that rows share: within a group, within a level of a category, and at nearby times.

They are variance components of the held-out outcomes' normal scores.
"""

from typing import NamedTuple

import numpy as np
from scipy.special import ndtri

from tfmjax.inference import TrainingRows
from tfmjax.scores import randomised_pit

_TIMESCALES = (1e-9, 0.003, 0.015, 0.06, 1e9)  # in spans of the training times: from one instant to all of them
_MOST_ROWS = 1000
_MOST_CATEGORIES = 6
_LEAST_SHARE, _MOST_SHARED = 0.002, 0.97


class Effect(NamedTuple):
    """`kind` is "group"; "level", with its feature as `value`; or "time", with the time in which it falls by 1/e."""

    kind: str
    value: float
    share: float  # of each row's variance

    def labels(self, x: np.ndarray, groups: np.ndarray | None, time: np.ndarray | None) -> np.ndarray | None:
        return x[:, int(self.value)] if self.kind == "level" else groups if self.kind == "group" else time

    def correlation(self, apart: np.ndarray) -> np.ndarray:
        return np.exp(-np.abs(apart) / self.value) if self.kind == "time" else 1.0 * (apart == 0)


def find_effects(rows: TrainingRows, folds: list[tuple[np.ndarray, np.ndarray]]) -> list[Effect]:
    """Each fold holds the positions of its rows, and their forecasts. Products of pairs are fitted by least squares."""
    from scipy.optimize import nnls

    effects = [] if rows.groups is None else [Effect("group", 0, 0)]
    if rows.time is not None:
        effects += [Effect("time", scale * (float(np.ptp(rows.time)) or 1), 0) for scale in _TIMESCALES]
        # In a panel, each unit's level is off by an error of its own.
        levels = {int(each): len(np.unique(rows.x[:, each])) for each in np.flatnonzero(rows.categorical)}
        effects += [Effect("level", each, 0) for each in sorted(levels, key=levels.__getitem__)[-_MOST_CATEGORIES:]]
    if not effects:
        return []
    gram, moment, squares = 1e-6 * np.eye(len(effects)), np.zeros(len(effects)), []
    for held, quantiles in folds:
        sample = np.random.default_rng(0).permutation(len(held))[:_MOST_ROWS]
        own, (left, right) = rows.take(held[sample]), np.triu_indices(len(sample), 1)
        z = ndtri(randomised_pit(quantiles[sample], own.y).clip(5e-4, 1 - 5e-4))
        labels = (np.asarray(each.labels(own.x, own.groups, own.time), float) for each in effects)
        design = np.array([each.correlation(at[left] - at[right]) for each, at in zip(effects, labels, strict=True)])
        gram, moment = gram + design @ design.T, moment + design @ (z[left] * z[right])
        squares.append(z**2)
    root = np.linalg.cholesky(gram)
    shares = nnls(root.T, np.linalg.solve(root, moment))[0] / np.concatenate(squares).mean()
    shares *= _MOST_SHARED / max(shares.sum(), _MOST_SHARED)
    return [
        each._replace(share=share) for each, share in zip(effects, shares.tolist(), strict=True) if share > _LEAST_SHARE
    ]
