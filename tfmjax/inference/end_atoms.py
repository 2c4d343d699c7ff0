"""Calibration in the large for a floor or a cap, such as no claim.

Over the training rows, each left out in turn, the head's probability for it should average to its share of them.
"""

from collections.abc import Callable

import numpy as np

from tfmjax.model.targets import Knots

_LEAST_SHARE = 0.1
_ROWS = 96  # from each of the floor, the cap and the rest
_MOST_FACTOR = 300


def _representatives(rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The middle row and the length of each run. Runs are short at the ends, where the means change fastest."""
    edges = np.unique(np.round(len(rows) * np.sin(np.linspace(0, np.pi / 2, _ROWS + 1)) ** 2).astype(int))
    return rows[(edges[:-1] + edges[1:]) // 2], np.diff(edges)


def knot_factors(
    knots: Knots, knot: np.ndarray, means: np.ndarray, probability: Callable[[np.ndarray], np.ndarray]
) -> np.ndarray:
    """What to multiply each knot's probability by. It is exact where rows are alike, and cautious where they differ.

    Each training row has a `knot` and a leave-one-out mean. `probability` gives that of each knot for some of them.
    """
    share, classes = np.asarray(knots.share), np.zeros(len(knots.share), int)
    for label, end in enumerate((0, int(np.count_nonzero(share)) - 1), start=1):
        classes[end] = label * (share[end] * knots.atom[end] >= _LEAST_SHARE)
    if not classes.any():
        return np.ones_like(share)
    order = np.argsort(means, stable=True)
    strata = [_representatives(order[classes[knot[order]] == label]) for label in range(3)]
    rows, weights = map(np.concatenate, zip(*strata, strict=True))
    expected = weights @ probability(rows) / len(knot)
    factors = (np.bincount(classes, share) + 1e-9) / (np.bincount(classes, expected) + 1e-9)
    return factors.clip(1 / _MOST_FACTOR, _MOST_FACTOR)[classes].astype(np.float32)
