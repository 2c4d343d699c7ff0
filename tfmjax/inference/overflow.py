"""Rows beyond one exact solve, in time and memory linear in their number.

They get a kernel regression with the steered kernel, exact within each neighbourhood and through inducing rows
between neighbourhoods (the PIC approximation of Snelson and Ghahramani, 2007). Its mean becomes a column of the
context. The context's own rows are no part of it, so the model can judge that column as it would any other.
"""

import dataclasses
from collections.abc import Iterator
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array

from tfmjax.inference import shapes
from tfmjax.inference.context import ReadContext, read_context, solver_precision
from tfmjax.inference.partition import Partition, partition
from tfmjax.inference.rows import TrainingRows
from tfmjax.model import Model, linalg
from tfmjax.model.cells import Columns, embed, rank_codes
from tfmjax.model.covariance import LINEAR, Metric, Points, by_column, covariance, place, with_noise
from tfmjax.model.targets import Warp
from tfmjax.table import pad

_STEERING_ROWS = 2432
_INDUCING_ROWS = 2048
_LEAF_ROWS = 1024
_QUERY_BLOCK = 64


class Kernel(NamedTuple):
    columns: Columns
    projection: Array
    metric: Metric
    warp: Warp
    inducing: Points
    used: Array

    def points(self, x: Array) -> Points:
        return place(embed(self.columns, x, rank_codes(self.columns.ordered, x)), self.projection)

    def to_inducing(self, points: Points) -> Array:
        return jnp.where(self.used[None], covariance(points, self.inducing, self.metric).total, 0)


class Leaf(NamedTuple):
    """Padded with NaN."""

    x: np.ndarray
    y: np.ndarray
    weight: np.ndarray


@jax.jit
def _inducing_root(kernel: Kernel) -> Array:
    inducing = covariance(kernel.inducing, None, kernel.metric)
    return linalg.inverse_root(with_noise(inducing, inducing.prior * 0, kernel.used))


def _whiten(kernel: Kernel, root: Array, leaf: Leaf) -> tuple[Array, Array, Array]:
    """The leaf's inducing features, the inverse root of what they leave of its covariance, and its targets."""
    points, used = kernel.points(jnp.asarray(leaf.x)), ~jnp.isnan(leaf.y)
    features = jnp.where(used[:, None], kernel.to_inducing(points), 0) @ root
    noise = kernel.metric.variances[2] + kernel.metric.variances[3] / leaf.weight
    local = with_noise(covariance(points, None, kernel.metric), noise, used) - features @ features.T
    return features, linalg.inverse_root(local), jnp.where(used, kernel.warp.apply(jnp.asarray(leaf.y)), 0)


@jax.jit
def _accumulate(kernel: Kernel, root: Array, leaf: Leaf, gram: Array, moment: Array) -> tuple[Array, Array]:
    features, local, y = _whiten(kernel, root, leaf)
    whitened = features.T @ local
    return gram + whitened @ whitened.T, moment + whitened @ (y @ local)


@jax.jit
def _shared_weights(gram: Array, moment: Array) -> Array:
    return jax.scipy.linalg.solve(gram + jnp.eye(len(gram), dtype=gram.dtype), moment, assume_a="pos")


@jax.jit
def _leaf_weights(kernel: Kernel, root: Array, leaf: Leaf, shared: Array) -> tuple[Array, Array]:
    features, local, y = _whiten(kernel, root, leaf)
    own = local @ ((y - features @ shared) @ local)
    return root @ (shared - own @ features), own


@jax.jit
def _places(kernel: Kernel, x: Array) -> Array:
    """Normal ranks, each scaled by its column's weight in the distance parts."""
    cells = embed(kernel.columns, x, rank_codes(kernel.columns.ordered, x))
    weights = by_column(kernel.metric.shared[:LINEAR], kernel.columns)[0].sum(-1) + kernel.metric.private[:LINEAR]
    return cells.bases[..., 1] * jnp.sqrt(jnp.sqrt(kernel.metric.variances[:2]) @ weights)[None]


_points = jax.jit(Kernel.points)


@jax.jit
def _mean(kernel: Kernel, x: Array, leaf: Points, weights: tuple[Array, Array]) -> Array:
    points = kernel.points(x)
    warped = kernel.to_inducing(points) @ weights[0] + covariance(points, leaf, kernel.metric).total @ weights[1]
    return jnp.column_stack([warped, kernel.warp.invert(warped)])


def _blocks(index: np.ndarray, size: int) -> Iterator[np.ndarray]:
    return (index[start : start + size] for start in range(0, len(index), size))


def _locate(steered: ReadContext, kernel: Kernel, x: np.ndarray) -> np.ndarray:
    blocks = _blocks(np.arange(len(x)), _LEAF_ROWS)
    return np.concatenate([np.asarray(_places(kernel, steered.prepare(x[b], _LEAF_ROWS)))[: len(b)] for b in blocks])


@dataclasses.dataclass(frozen=True)
class Overflow:
    steered: ReadContext
    kernel: Kernel
    tree: Partition
    leaves: list[np.ndarray]
    weights: list[tuple[Array, Array]]

    def extend(self, x: np.ndarray) -> np.ndarray:
        """`x` with two more columns: the regression's mean in the warped target's units, and in the target's."""
        means = np.empty((len(x), 2))
        with solver_precision():
            leaf_of = self.tree.route(_locate(self.steered, self.kernel, x))
            for leaf in np.unique(leaf_of):
                points = _points(self.kernel, self.steered.prepare(self.leaves[leaf], _LEAF_ROWS))
                for rows in _blocks(np.flatnonzero(leaf_of == leaf), _QUERY_BLOCK):
                    block = self.steered.prepare(x[rows], _QUERY_BLOCK)
                    means[rows] = np.asarray(_mean(self.kernel, block, points, self.weights[leaf]))[: len(rows)]
        # Twins must stay twins, whatever their place in a block did to the last bits.
        return np.column_stack([x, means.astype(np.float32)])


def fit_overflow(model: Model, context: TrainingRows, rest: TrainingRows) -> Overflow:
    steered = read_context(model, context.take(np.arange(_STEERING_ROWS)))
    memory, solution = steered.memory, steered.memory.solution
    if solution is None:
        raise ValueError(f"A model without the solver reads at most {shapes.EXACT_ROWS:,} rows.")

    def padded(index: np.ndarray) -> Leaf:
        y, weight = (rest.y[index] - steered.centre) / steered.scale, rest.weight[index] / context.weight.mean()
        return Leaf(steered.prepare(rest.x[index], _LEAF_ROWS), *(pad(a, (_LEAF_ROWS,)) for a in (y, weight)))

    with solver_precision():
        inducing, used = jax.tree.map(lambda rows: rows[:_INDUCING_ROWS], (solution.points, memory.twins.leads))
        kernel = Kernel(memory.columns, solution.projection, solution.pilot_metric, memory.scale.warp, inducing, used)
        tree, leaves = partition(_locate(steered, kernel, rest.x), _LEAF_ROWS)
        root = _inducing_root(kernel)
        gram, moment = jnp.zeros_like(root), jnp.zeros_like(root[0])
        for index in leaves:
            gram, moment = jax.block_until_ready(_accumulate(kernel, root, padded(index), gram, moment))
        shared = _shared_weights(gram, moment)
        weights = [jax.block_until_ready(_leaf_weights(kernel, root, padded(index), shared)) for index in leaves]
    return Overflow(steered, kernel, tree, [rest.x[index] for index in leaves], weights)
