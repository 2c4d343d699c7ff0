"""ScoringBench's harness as of April 2026, since corrected. Its scores are not proper: they reward overconfidence.

It read adjacent quantiles as the edges of bins of equal mass.
"""

import numpy as np

from tfmjax.recipe.spread import candidate_spreads, rescale
from tfmjax.scores import MEDIAN

_COARSE_STEP = 0.3  # between the logs of the spreads that are scored exactly


def histogram_scores(edges: np.ndarray, outcomes: np.ndarray) -> np.ndarray:
    """The old CRPS and CRLS as `[2, rows, outcomes]`, for ordered `[rows, edges]` and `[rows, outcomes]`.

    CRPS is `E|X - y| - E|X - X'| / 2`. In the first term X is uniform within its bin, and a bin of zero width adds
    nothing, so the score can be negative. The second uses the distance between midpoints, and a third of the width
    within one bin.

    CRLS sums the width of each bin times `-log(1 - F)` below the bin that holds y, and `-log F` from there on, where F
    is the mass up to the bin's right edge. It ends where the forecast does: a y outside counts as in the nearest bin.
    A y on an edge counts as in the first bin that reaches it.
    """
    bins = edges.shape[1] - 1
    edges, outcomes = (values - edges[:, bins // 2, None] for values in (edges, outcomes))
    width, middle, mass = np.diff(edges), (edges[:, 1:] + edges[:, :-1]) / 2, np.arange(1, bins + 1) / bins
    holder = np.array([np.searchsorted(row[1:-1], y) for row, y in zip(edges, outcomes, strict=True)])

    def own(terms: np.ndarray) -> np.ndarray:
        return np.take_along_axis(terms, holder, axis=1)

    def below(terms: np.ndarray) -> np.ndarray:
        return own(terms.cumsum(axis=1)) - own(terms)

    def below_less_above(terms: np.ndarray) -> np.ndarray:
        return 2 * below(terms) + own(terms) - terms.sum(axis=1, keepdims=True)

    counted, half, off_centre = width > 0, own(width) / 2, np.abs(outcomes - own(middle))
    inside = np.maximum(half - off_centre, 0)
    to_own_bin = np.where(half > 0, off_centre + inside * (inside / np.where(half > 0, 2 * half, 1)), 0)
    to_outcome = outcomes * below_less_above(counted) - below_less_above(middle * counted) + to_own_bin
    half_between = (middle @ (2 * np.arange(bins) + 1 - bins) + width.sum(axis=1) / 6) / bins**2

    # The last bin is never below y, so its log(1 - F), which is infinite, is never used.
    if_below, otherwise = -np.log(np.append(1 - mass[:-1], 1)), -np.log(mass)
    crls = (width @ otherwise)[:, None] + below(width * (if_below - otherwise))
    return np.stack([to_outcome / bins - half_between[:, None], crls])


def old_rule(quantiles: np.ndarray, y: np.ndarray, spreads: np.ndarray, pinned: np.ndarray) -> np.ndarray:
    """The old harness as a rule for the spread search.

    Both scores scale with the forecast, so scaling a forecast by s is dividing its outcome by s, and one pass serves
    every spread. That fails for a row that is partly on atoms: it is scored at a few spreads, and interpolated.
    """
    fixed, free = pinned.all(axis=1), ~pinned.any(axis=1)
    mixed, scores = ~fixed & ~free, np.empty((2, len(y), len(spreads)))
    if fixed.any():
        scores[:, fixed] = histogram_scores(quantiles[fixed], y[fixed, None])
    if free.any():
        median = quantiles[free, MEDIAN, None]
        scores[:, free] = spreads * histogram_scores(quantiles[free] - median, (y[free, None] - median) / spreads)
    if mixed.any():
        nodes = np.unique(min(spreads, candidate_spreads(spreads.min(), spreads.max(), _COARSE_STEP), key=len))
        exact = [histogram_scores(rescale(quantiles[mixed], node, pinned[mixed]), y[mixed, None]) for node in nodes]
        blend = np.array([np.interp(spreads, nodes, unit) for unit in np.eye(len(nodes))])
        scores[:, mixed] = np.concatenate(exact, axis=-1) @ blend
    return scores
