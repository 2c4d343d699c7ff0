"""Draws in the tails that run far past every training target, or past every leave-one-out error.

Only one new row in n + 1 passes the greatest of n, and by about the scale of their own tail. The head cannot know
that: it sees averages of the errors, in a warp whose inverse may be exponential.
"""

from typing import NamedTuple, Self

import numpy as np

from tfmjax.scores import MEDIAN, TENTH

_TAIL_ROWS = 5
_OWN_TAIL = 3  # in distances from the median to the outer tenth: a normal tail ends sooner, and is left alone


class Extremes(NamedTuple):
    """Each field has an entry for the lower side and for the upper, both measured outwards."""

    edges: np.ndarray
    scales: np.ndarray  # of an exponential tail

    @classmethod
    def of(cls, values: np.ndarray) -> Self:
        ordered, inner = np.sort(values), min(_TAIL_ROWS, len(values)) - 1
        return cls(
            ordered[[0, -1]] * [-1, 1], np.abs(ordered[[0, -1]] - ordered[[inner, -1 - inner]]) / np.log(_TAIL_ROWS)
        )


class Taper(NamedTuple):
    targets: Extremes
    errors: Extremes

    def __call__(self, quantiles: np.ndarray) -> np.ndarray:
        """In place. A forecast whose bulk is out there, or is that wide, sets its own edge and scale."""
        for index, (side, outward) in enumerate(((-1, quantiles[:, ::-1]), (1, quantiles))):
            median, tenth, last = (side * outward[:, at] for at in (MEDIAN, -1 - TENTH, -1))
            by_error, by_target = median + self.errors.edges[index], self.targets.edges[index]
            edge = np.maximum(np.minimum(by_error, by_target), median + _OWN_TAIL * (tenth - median))
            scale = np.where(by_error < by_target, self.errors.scales[index], self.targets.scales[index])
            rows = np.flatnonzero(last > edge)
            tail = side * outward[rows, -TENTH:]
            edge = edge[rows, None]
            scale = np.maximum(scale, tenth - median)[rows, None]
            tapered = edge + scale * np.log1p(np.maximum(tail - edge, 0) / np.where(scale > 0, scale, np.inf))
            outward[rows, -TENTH:] = side * np.minimum(tail, tapered)
        return quantiles
