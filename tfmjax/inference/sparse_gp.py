"""A sparse GP on every row of a large table, in time linear in their number.

It is the FITC approximation (Snelson and Ghahramani, 2006). It lacks a local expert's detail, but it averages the
noise out of whatever the experts have in common. Its kernel also says which columns are worth cutting the table along.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from jax.typing import ArrayLike
from jaxtyping import Array

from tfmjax.inference import shapes
from tfmjax.inference.blocks import in_blocks
from tfmjax.inference.compiling import Stage
from tfmjax.inference.exact import padded, prepare_context
from tfmjax.inference.hyperparameters import fit_hyperparameters
from tfmjax.inference.rows import DuplicateGroups, TrainingRows
from tfmjax.inference.units import Scaling
from tfmjax.model import ModelConfig
from tfmjax.model.arrays import exact_products, take
from tfmjax.model.backend import masked, unfused, xp
from tfmjax.model.context import Context
from tfmjax.model.features import Columns, Features, expand, rank_codes
from tfmjax.model.gp import kernel as kernels
from tfmjax.model.gp import linalg
from tfmjax.model.gp.updates import UpdateState
from tfmjax.model.targets import Warp
from tfmjax.table import pad
from tfmjax.threads import concurrently

_INDUCING_ROWS = 512
_BLOCK = 512
_SUMS = 8  # kept side by side. Their number is fixed, so that the rounding does not depend on the cores.


class Nystroem(NamedTuple):
    """A kernel, approximated through inducing points."""

    columns: Columns
    projection: Array
    kernel: kernels.Kernel
    warp: Warp
    inducing: kernels.Points
    used: Array
    root: linalg.Panels

    def expand(self, x: Array) -> Features:
        return expand(self.columns, x, rank_codes(self.columns.ordered, x))

    def features(self, x: Array) -> tuple[Array, Array]:
        """Coordinates in which the regression is linear, and the variance that they leave to each row alone."""
        points = kernels.locate(kernels.make_inputs(self.expand(x), self.projection), self.kernel)
        cross = masked(kernels.covariance(points, self.inducing, self.kernel).total, self.used[None])
        features, prior = xp.hstack(linalg.whiten(self.root, cross)), kernels.prior_variance(points, self.kernel)
        return features, xp.maximum(prior - (features**2).sum(1), 0) + kernels.jitter(prior)

    def observe(self, x: Array, y: Array, weight: Array) -> tuple[Array, Array, Array]:
        """The features of groups of duplicates, their precision (zero for padding), and their warped targets."""
        features, rest = self.features(x)
        precision = 1 / (rest + self.kernel.nugget + self.kernel.noise / weight)
        return features, xp.where(xp.isnan(y), 0, precision), xp.where(xp.isnan(y), 0, self.warp.apply(y))


@Stage
@exact_products
def _approximate(context: Context, state: UpdateState) -> Nystroem:
    kernel = kernels.make_kernel(state.hyperparameters, context.columns)
    features, used = take((context.features, context.duplicates.distinct), slice(_INDUCING_ROWS))
    projection = state.projection.astype(features.bases.dtype)
    points = kernels.locate(kernels.make_inputs(features, projection), kernel)
    root = linalg.inverse_root(kernels.noisy_gram(points, kernel, 0.0, used))
    return Nystroem(context.columns, projection, kernel, take(context.target.warps, state.warp), points, used, root)


@Stage
@exact_products
def _accumulate(basis: Nystroem, gram: Array, moment: Array, *groups: Array) -> tuple[Array, Array]:
    features, precision, y = basis.observe(*groups)
    weighted = unfused(features.T * xp.sqrt(precision)[None])
    return gram + weighted @ weighted.T, moment + (precision * y) @ features


@Stage
@exact_products
def _solve(gram: Array, moment: Array) -> tuple[linalg.Panels, Array]:
    root = linalg.inverse_root((gram,))
    return root, linalg.solve(root, moment[:, None])[:, 0]


@Stage
@exact_products
def _left_out(basis: Nystroem, root: linalg.Panels, coefficients: Array, *groups: Array) -> Array:
    features, precision, y = basis.observe(*groups)
    leverage = xp.minimum(precision * (linalg.whiten(root, features)[0] ** 2).sum(1), 0.999)
    return basis.warp.invert((features @ coefficients - leverage * y) / (1 - leverage))


@Stage
@exact_products
def _mean(basis: Nystroem, coefficients: Array, x: Array) -> Array:
    return basis.warp.invert(basis.features(x)[0] @ coefficients)


@Stage
def _coordinates(basis: Nystroem, x: Array) -> Array:
    kernel, parts = basis.kernel, slice(kernels.LINEAR)
    weights = kernels.by_column(kernel.shared[parts], basis.columns)[0].sum(-1) + kernel.private[parts]
    return basis.expand(x).normal_score * xp.sqrt(xp.sqrt(kernel.signal) @ weights)[None]


def _run(program: Stage, fixed: tuple, block_of: Callable[[slice], tuple], rows: int) -> Any:
    return in_blocks(lambda block: program(*fixed, *block_of(block)), rows, _BLOCK)


class SparseGP(NamedTuple):
    scaling: Scaling
    updates: UpdateState
    basis: Nystroem
    coefficients: Array

    def _on_rows(self, program: Stage, fixed: tuple, x: np.ndarray) -> np.ndarray:
        return _run(
            program,
            fixed,
            lambda block: (self.scaling.features(x[block], shapes.padded_block(len(x[block]), _BLOCK)),),
            len(x),
        )

    def coordinates(self, x: np.ndarray) -> np.ndarray:
        """Normal scores, each scaled by its column's weight in the kernel's distances."""
        return self._on_rows(_coordinates, (self.basis,), x)[:, : x.shape[1]]

    def mean(self, x: np.ndarray) -> np.ndarray:
        return self.scaling.centre + self.scaling.scale * self._on_rows(_mean, (self.basis, self.coefficients), x)


def fit_sparse_gp(config: ModelConfig, rows: TrainingRows) -> tuple[SparseGP, Callable[[np.ndarray], np.ndarray]]:
    """The GP on rows in random order, and a function from their indices to its means, each with its row left out."""
    if not config.solver:
        raise ValueError(f"A model without the solver reads at most {shapes.EXACT_ROWS:,} rows.")
    sample = rows.take(slice(shapes.EXPERT_ROWS))
    scaling, duplicates = Scaling.of(sample, member=0), DuplicateGroups.of(rows.x)
    context = prepare_context(*padded(sample, scaling))
    updates, (weight, y) = fit_hyperparameters(context, config), duplicates.pool(rows)

    def groups(block: slice | np.ndarray) -> tuple[np.ndarray, ...]:
        relative = pad(weight[block] / sample.weight.mean(), (_BLOCK,))
        return scaling.features(rows.x[duplicates.first[block]], _BLOCK), scaling.targets(y[block], _BLOCK), relative

    basis = _approximate(context, updates)

    def accumulate(first: int) -> tuple[ArrayLike, ArrayLike]:
        sums: tuple[ArrayLike, ArrayLike] = np.zeros((len(basis.used),) * 2), np.zeros(len(basis.used))
        for start in range(first * _BLOCK, len(y), _SUMS * _BLOCK):
            sums = _accumulate(basis, *sums, *groups(slice(start, start + _BLOCK)))
        return sums

    gram, moment = (np.sum(parts, axis=0) for parts in zip(*concurrently(accumulate, range(_SUMS)), strict=True))
    root, coefficients = _solve(gram + np.eye(len(gram)), moment)

    def left_out(indices: np.ndarray) -> np.ndarray:
        labels = duplicates.label[indices]
        means = _run(_left_out, (basis, root, coefficients), lambda block: groups(labels[block]), len(labels))
        return scaling.centre + scaling.scale * means

    return SparseGP(scaling, updates, basis, coefficients), left_out
