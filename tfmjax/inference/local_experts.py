"""A table too large for one exact solve, shared among local experts whose rows overlap.

The model takes an expert's rows as it would a whole table, so the kernel, noise and warp are the expert's own. What
the experts have in common reaches them as a sparse GP's mean.
"""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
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

    def by_cell(self, function: Callable[[int, np.ndarray | slice], Any], coordinates: np.ndarray) -> Any:
        """What `function` makes of each cell's number and rows, joined up in the order of the rows."""
        cells = route(self.tree, coordinates)
        if len(present := np.unique(cells).tolist()) < 2:
            return function(max(present, default=0), slice(None))
        parts = concurrently(lambda cell: function(cell, cells == cell), present)
        place = cells.argsort(stable=True).argsort()
        return jax.tree.map(lambda *fields: np.concatenate(fields)[place], *parts)

    def quantiles(
        self, x: np.ndarray, coordinates: np.ndarray, global_mean: np.ndarray, head: Head | None, leave_out: bool
    ) -> tuple[np.ndarray, np.ndarray]:
        def answer(cell: int, rows: np.ndarray | slice) -> tuple[np.ndarray, np.ndarray]:
            if isinstance(expert := self.experts[cell], Expert):
                return expert.quantiles(x[rows], global_mean[rows], head, leave_out=leave_out)
            return np.full((len(x[rows]), len(LEVELS)), expert), np.zeros(len(x[rows]), bool)

        return self.by_cell(answer, coordinates)

    def extended(self, rows: TrainingRows, coordinates: np.ndarray) -> "Member | None":
        """Each row joins the expert of its cell. None if that has no GP to join."""
        cells = route(self.tree, coordinates)

        def extend(cell: int) -> Expert | float | None:
            expert, own = self.experts[cell], rows.take(cells == cell)
            if not isinstance(expert, Expert):
                return expert if (own.y == expert).all() else None
            fits = expert.model.config.solver and len(own) <= shapes.EXACT_ROWS
            return expert if len(own) == 0 else expert.extended(own) if fits else None

        experts = [each for each in concurrently(extend, range(len(self.experts))) if each is not None]
        return self._replace(experts=experts) if len(experts) == len(self.experts) else None


def _fit_local(
    model: Model, rows: TrainingRows, member: int, global_mean: np.ndarray, gp: SparseGP, kernel_updates: int
) -> Expert | float:
    if rows.y.min() == rows.y.max():
        return float(rows.y[0])
    tries = [fit_expert(model, rows, member, global_mean, kernel_updates=kernel_updates)]
    if float(tries[0].cache.gp.scale.blend_gain) > _MOST_BLEND_GAIN:
        tries.append(fit_expert(model, rows, 0, global_mean, updates=gp.updates))
    return min(tries, key=lambda expert: float(expert.cache.gp.scale.blend_gain))


def prepare_members(
    model: Model, rows: TrainingRows, kernel_updates: int, seed: int
) -> tuple[Callable[[int], Member], int, SparseGP]:
    """A function that fits members in turn, each cut in other places; how many of them memory allows; and their GP.

    Where memory is short, members give way first, and then experts.
    """
    random = np.random.default_rng(seed)
    rows = rows.take(random.permutation(len(rows)))
    gp, global_mean = fit_sparse_gp(model.config, rows)
    coordinates, most = gp.coordinates(rows.x), most_experts(rows.x.shape[1])
    count = min(math.ceil(len(rows) / (_OWN_SHARE * shapes.EXPERT_ROWS)), most)

    def fit_member(member: int) -> Member:
        tree, cells = partition(coordinates, count, min(len(rows), shapes.EXPERT_ROWS), random)
        return Member(
            concurrently(
                lambda own: _fit_local(model, rows.take(own), member, global_mean(own), gp, kernel_updates), cells
            ),
            tree,
        )

    return fit_member, most // count, gp
