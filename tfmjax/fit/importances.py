"""Permutation importances (Breiman, 2001)."""

from collections.abc import Callable

import numpy as np

from tfmjax.scores import crps

_ROWS = 320
_FORECASTS = 10_000
_MOST_REPEATS = 5


def permutation_importances(
    quantiles: Callable[[np.ndarray], np.ndarray], x: np.ndarray, y: np.ndarray, columns: list[np.ndarray], seed: int
) -> np.ndarray:
    """Each column's share of the rise in CRPS that comes from shuffling it.

    `columns` marks each one's features: those of a date or a text are shuffled together.
    """
    random = np.random.default_rng(seed)
    rows = np.sort(random.permutation(len(y))[:_ROWS])
    repeats = int(np.clip(_FORECASTS // (len(rows) * len(columns)), 1, _MOST_REPEATS))
    kept, shuffled = np.tile(rows, repeats), np.concatenate([random.permutation(rows) for _ in range(repeats)])
    intact, rises = crps(quantiles(x[rows]), y[rows]).mean(), np.zeros(len(columns))
    for position, own in enumerate(columns):
        if own.any():
            rises[position] = max(crps(quantiles(np.where(own, x[shuffled], x[kept])), y[kept]).mean() - intact, 0)
    return rises / (rises.sum() or 1)
