"""A table too large for one exact solve, shared among local experts whose rows overlap.

The model takes an expert's rows as it would a whole table, so the kernel, noise and warp are the expert's own. What
the experts have in common reaches them as a sparse GP's mean.
"""

import math
from typing import NamedTuple

import numpy as np

from tfmjax.inference import shapes
from tfmjax.inference.exact import Expert, fit_expert
from tfmjax.inference.partition import Cut, partition, route
from tfmjax.inference.rows import TrainingRows
from tfmjax.inference.sparse_gp import SparseGP, fit_sparse_gp
from tfmjax.model import Model
from tfmjax.model.head import Head
from tfmjax.scores import LEVELS
from tfmjax.threads import concurrently

_OWN_SHARE = 0.825  # of an expert's rows; the rest are a margin, shared with its neighbours
_MOST_BLEND_GAIN = 1.25  # An expert that gains more from the sparse GP's mean has found a poor kernel.
_MEMORY = 2.2e9  # bytes, for all the experts of a fit


def most_experts(columns: int) -> int:
    """An encoded row takes about 12 kB, and 112 bytes for each column."""
    return max(int(_MEMORY / (shapes.EXPERT_ROWS * (12_000 + 112 * shapes.padded_columns(columns)))), 4)


class Member(NamedTuple):
    """One member of an ensemble: an expert for each cell of a tree. A small table has a single cell."""

    experts: list[Expert | float]  # a number stands for rows whose target is constant
    tree: Cut | int = 0

    def quantiles(
        self, x: np.ndarray, coordinates: np.ndarray, global_mean: np.ndarray, head: Head | None
    ) -> tuple[np.ndarray, np.ndarray]:
        quantiles, has_duplicates = np.empty((len(x), len(LEVELS))), np.empty(len(x), bool)
        cells = route(self.tree, coordinates)

        def answer(cell: int) -> None:
            rows, expert = cells == cell, self.experts[cell]
            found = (
                expert.quantiles(x[rows], global_mean[rows], head) if isinstance(expert, Expert) else (expert, False)
            )
            quantiles[rows], has_duplicates[rows] = found

        concurrently(answer, np.unique(cells).tolist())
        return quantiles, has_duplicates


def _fit_local(model: Model, rows: TrainingRows, member: int, global_mean: np.ndarray, gp: SparseGP) -> Expert | float:
    if rows.y.min() == rows.y.max():
        return float(rows.y[0])
    tries = [fit_expert(model, rows, member, global_mean)]
    if float(tries[0].cache.gp.scale.blend_gain) > _MOST_BLEND_GAIN:
        tries.append(fit_expert(model, rows, 0, global_mean, updates=gp.updates))
    return min(tries, key=lambda expert: float(expert.cache.gp.scale.blend_gain))


def fit_local_experts(model: Model, rows: TrainingRows, members: int, seed: int) -> tuple[list[Member], SparseGP]:
    """Each member cuts the table in other places. Where memory is short, members give way first, and then experts."""
    random = np.random.default_rng(seed)
    rows = rows.take(random.permutation(len(rows)))
    gp, global_mean = fit_sparse_gp(model.config, rows)
    coordinates, most = gp.coordinates(rows.x), most_experts(rows.x.shape[1])
    count = min(math.ceil(len(rows) / (_OWN_SHARE * shapes.EXPERT_ROWS)), most)

    def fit_member(member: int) -> Member:
        tree, cells = partition(coordinates, count, min(len(rows), shapes.EXPERT_ROWS), random)
        return Member(
            concurrently(lambda own: _fit_local(model, rows.take(own), member, global_mean[own], gp), cells), tree
        )

    return [fit_member(member) for member in range(min(members, most // count))], gp
