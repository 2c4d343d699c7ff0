"""A kernel regression of low rank on every row of a large table, in time linear in their number.

It is the FITC approximation (Snelson and Ghahramani, 2006). It lacks a region's detail, but it averages the noise out
of whatever the regions have in common. Its kernel also says which columns are worth cutting the table along.
"""

import dataclasses
from collections.abc import Callable
from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jax.typing import ArrayLike
from jaxtyping import Array

from tfmjax.inference import shapes
from tfmjax.inference.compiling import program
from tfmjax.inference.context import Frame, solver_precision, steer
from tfmjax.inference.rows import TrainingRows, twin_groups
from tfmjax.inference.threads import concurrently
from tfmjax.model import ModelConfig, linalg
from tfmjax.model import covariance as kernels
from tfmjax.model.cells import Cells, Columns, embed, rank_codes
from tfmjax.model.context import Context
from tfmjax.model.layers import exact_products, take, unfused
from tfmjax.model.rounds import Progress
from tfmjax.model.targets import Warp
from tfmjax.table import pad

_INDUCING_ROWS = 512
_BLOCK = 512


class Kernel(NamedTuple):
    columns: Columns
    projection: Array
    metric: kernels.Metric
    warp: Warp
    inducing: kernels.Sites
    used: Array
    root: linalg.Panels

    def cells(self, x: Array) -> Cells:
        return embed(self.columns, x, rank_codes(self.columns.ordered, x))

    def features(self, x: Array) -> tuple[Array, Array]:
        """Coordinates in which the regression is linear, and the variance that they leave to each row alone."""
        sites = kernels.locate(kernels.place(self.cells(x), self.projection), self.metric)
        cross = jnp.where(self.used[None], kernels.covariance(sites, self.inducing, self.metric).total, 0)
        features, prior = jnp.hstack(linalg.whiten(self.root, cross)), kernels.prior_variance(sites, self.metric)
        return features, jnp.maximum(prior - (features**2).sum(1), 0) + kernels.least_noise(prior)

    def observe(self, x: Array, y: Array, weight: Array) -> tuple[Array, Array, Array]:
        """The features of groups of twins, their precision, which is zero for padding, and their warped targets."""
        features, rest = self.features(x)
        precision = 1 / (rest + self.metric.variances[2] + self.metric.variances[3] / weight)
        return features, jnp.where(jnp.isnan(y), 0, precision), jnp.where(jnp.isnan(y), 0, self.warp.apply(y))


@program
@exact_products
def _kernel(context: Context, progress: Progress) -> Kernel:
    metric = kernels.metric(progress.settings, context.columns)
    cells, used = take((context.cells, context.twins.leads), slice(_INDUCING_ROWS))
    projection = progress.projection.astype(cells.bases.dtype)
    sites = kernels.locate(kernels.place(cells, projection), metric)
    floor = kernels.least_noise(kernels.prior_variance(sites, metric))
    root = linalg.inverse_root(kernels.with_noise(kernels.own_covariance(sites, metric), floor, used))
    return Kernel(context.columns, projection, metric, take(context.target.warps, progress.warp), sites, used, root)


@program
@exact_products
def _accumulate(kernel: Kernel, gram: Array, moment: Array, *groups: Array) -> tuple[Array, Array]:
    features, precision, y = kernel.observe(*groups)
    weighted = unfused(features.T * precision[None])
    return gram + weighted @ features, moment + weighted @ y


@program
@exact_products
def _solve(gram: Array, moment: Array) -> tuple[linalg.Panels, Array]:
    root = linalg.inverse_root((gram,))
    return root, linalg.solve(root, moment[:, None])[:, 0]


@program
@exact_products
def _left_out(kernel: Kernel, root: linalg.Panels, coefficients: Array, *groups: Array) -> Array:
    features, precision, y = kernel.observe(*groups)
    leverage = jnp.minimum(precision * (linalg.whiten(root, features)[0] ** 2).sum(1), 0.999)
    return kernel.warp.invert((features @ coefficients - leverage * y) / (1 - leverage))


@program
@exact_products
def _mean(kernel: Kernel, coefficients: Array, x: Array) -> Array:
    return kernel.warp.invert(kernel.features(x)[0] @ coefficients)


@program
def _places(kernel: Kernel, x: Array) -> Array:
    metric, parts = kernel.metric, slice(kernels.LINEAR)
    weights = kernels.by_column(metric.shared[parts], kernel.columns)[0].sum(-1) + metric.private[parts]
    return kernel.cells(x).bases[..., 1] * jnp.sqrt(jnp.sqrt(metric.variances[parts]) @ weights)[None]


def _blockwise(function: Callable[[slice], Array], rows: int) -> np.ndarray:
    def block(start: int) -> np.ndarray:
        with solver_precision():
            return np.asarray(function(slice(start, start + _BLOCK)))

    return np.concatenate(concurrently(block, range(0, rows, _BLOCK)))[:rows]


@dataclasses.dataclass(frozen=True)
class Survey:
    frame: Frame
    progress: Progress
    kernel: Kernel
    coefficients: Array

    def _on_rows(self, function: Callable[[np.ndarray], Array], x: np.ndarray) -> np.ndarray:
        return _blockwise(lambda rows: function(self.frame.features(x[rows], _BLOCK)), len(x))

    def places(self, x: np.ndarray) -> np.ndarray:
        """Normal ranks, each scaled by its column's weight in the kernel's distances."""
        return self._on_rows(lambda block: _places(self.kernel, block), x)[:, : x.shape[1]]

    def mean(self, x: np.ndarray) -> np.ndarray:
        standardised = self._on_rows(lambda block: _mean(self.kernel, self.coefficients, block), x)
        return self.frame.centre + self.frame.scale * standardised


def fit_survey(config: ModelConfig, rows: TrainingRows) -> tuple[Survey, np.ndarray]:
    """The survey of rows in random order, and its mean for each of them with that row and its twins left out."""
    sample = rows.take(slice(shapes.REGION_ROWS))
    frame = Frame.of(sample, view=0)
    context, progress = steer(config, sample, frame)
    if progress is None:
        raise ValueError(f"A model without the solver reads at most {shapes.EXACT_ROWS:,} rows.")
    group, leaders, weight, y = twin_groups(rows)

    def groups(block: slice) -> tuple[np.ndarray, ...]:
        relative = pad(weight[block] / sample.weight.mean(), (_BLOCK,))
        return frame.features(rows.x[leaders[block]], _BLOCK), frame.targets(y[block], _BLOCK), relative

    with solver_precision():
        kernel = _kernel(context, progress)
        sums: tuple[ArrayLike, ArrayLike] = np.eye(len(kernel.used)), np.zeros(len(kernel.used))
        for start in range(0, len(y), _BLOCK):
            sums = _accumulate(kernel, *sums, *groups(slice(start, start + _BLOCK)))
        root, coefficients = _solve(*sums)
    left_out = _blockwise(lambda block: _left_out(kernel, root, coefficients, *groups(block)), len(y))
    return Survey(frame, progress, kernel, coefficients), frame.centre + frame.scale * left_out[group]
