"""The kernel: a Matérn 5/2 (smooth), a Matérn 1/2 (rough) and a linear part, each with its own ARD weights."""

from typing import NamedTuple

import jax.numpy as jnp
from jaxtyping import Array, Bool, Float

from tfmjax.model.arrays import take
from tfmjax.model.features import BASES, Columns, Features
from tfmjax.model.gp import linalg

PARTS = 3
SMOOTH, ROUGH, LINEAR = range(PARTS)
WEIGHTS = BASES + 1  # a column's last weight serves all its levels
_MEAN_VARIANCE = 0.5  # of the target's unknown mean
Distances = tuple[Float[Array, "left right"], Float[Array, "left right"]]  # squared, in the smooth and the rough part


class Hyperparameters(NamedTuple):
    """All are logarithms, in units of the warped target."""

    columns: Float[Array, "parts columns weights"]  # inverse length-scales
    projections: Float[Array, "parts 2"]
    variances: Float[Array, " 4"]  # the last three fields of `Kernel`, as one vector


class Kernel(NamedTuple):
    """The hyperparameters, with a squared inverse length-scale for each of the inputs' coordinates."""

    shared: Float[Array, "parts features"]
    private: Float[Array, "parts columns"]
    signal: Float[Array, " 2"]  # the variances of the smooth and the rough part
    nugget: Array  # noise that duplicates share
    noise: Array  # noise of each row


class Inputs(NamedTuple):
    """Rows as coordinates. A `private` one, for a rare or unseen level, is one that no other row has."""

    shared: Float[Array, "rows features"]
    private: Float[Array, "rows columns"]


class DeepFeatures(NamedTuple):
    """Learned coordinates of each row, and its share of the smooth and rough parts' amplitude."""

    coordinates: Float[Array, "rows parts coordinates"]
    amplitude: Float[Array, "rows 2"]


class Points(NamedTuple):
    """Inputs under one kernel, with any deep features."""

    coordinates: Float[Array, "rows coordinates"]
    lengths: Float[Array, "rows parts"]  # squared, the private coordinates included
    amplitude: Float[Array, "rows 2"]


class Covariance(NamedTuple):
    parts: tuple[Array, Array, Array]
    slopes: tuple[Array, Array]  # minus the derivative of each Matérn part in its squared distance
    distances: Distances

    @property
    def total(self) -> Array:
        return self.parts[SMOOTH] + self.parts[ROUGH] + self.parts[LINEAR] + _MEAN_VARIANCE


def make_inputs(features: Features, projection: Float[Array, "columns directions"]) -> Inputs:
    bases, dtype = features.bases, features.bases.dtype
    shared = [bases.reshape(len(bases), -1), features.levels.astype(dtype), features.z_score @ projection]
    return Inputs(jnp.concatenate(shared, axis=1), features.unlisted.astype(dtype))


def make_kernel(logs: Hyperparameters, columns: Columns) -> Kernel:
    dtype = columns.centre.dtype
    squares, projections = (jnp.exp(2 * field.astype(dtype)) for field in (logs.columns, logs.projections))
    shared = [
        squares[..., :BASES].reshape(PARTS, -1),
        squares[..., BASES] @ columns.slot_columns.T.astype(dtype),
        jnp.repeat(projections, len(columns.live), axis=1),
    ]
    signal, noises = jnp.split(jnp.exp(logs.variances.astype(dtype)), 2)
    return Kernel(jnp.concatenate(shared, axis=1), squares[..., BASES], signal, *noises)


def by_column(shared: Float[Array, "... features"], columns: Columns) -> tuple[Array, Array, Array]:
    """Splits values for the coordinates into those of the bases, the levels and the projections."""
    slots, width = columns.slot_columns.shape
    bases, levels, projections = jnp.split(shared, [width * BASES, width * BASES + slots], axis=-1)
    return bases.reshape(*shared.shape[:-1], width, BASES), levels, projections


def _weights(kernel: Kernel, points: Points) -> Float[Array, "parts coordinates"]:
    """Each part has its own share of the deep coordinates, which follow the shared ones."""
    deep = (points.coordinates.shape[1] - kernel.shared.shape[1]) // PARTS
    return jnp.hstack([kernel.shared, jnp.repeat(jnp.eye(PARTS, dtype=kernel.shared.dtype), deep, axis=1)])


def locate(inputs: Inputs, kernel: Kernel, deep: DeepFeatures | None = None) -> Points:
    coordinates = inputs.shared
    lengths = coordinates**2 @ kernel.shared.T + inputs.private @ kernel.private.T
    if deep is None:
        return Points(coordinates, lengths, jnp.ones_like(lengths[:, :LINEAR]))
    learned, amplitude = (field.astype(coordinates.dtype) for field in deep)
    return Points(
        jnp.hstack([coordinates, learned.reshape(len(learned), -1)]), lengths + (learned**2).sum(-1), amplitude
    )


def prior_variance(points: Points, kernel: Kernel) -> Float[Array, " rows"]:
    return points.amplitude**2 @ kernel.signal + points.lengths[:, LINEAR] + _MEAN_VARIANCE


def _products(left: Points, right: Points, kernel: Kernel, parts: int, same: Array | bool) -> list[Array]:
    products = [(left.coordinates * w[None]) @ right.coordinates.T for w in _weights(kernel, left)[:parts]]
    return [jnp.where(same, left.lengths[:, i, None], product) for i, product in enumerate(products)]


def _distances(left: Points, right: Points, products: list[Array]) -> Distances:
    smooth, rough = (left.lengths[:, i, None] + right.lengths[None, :, i] - 2 * products[i] for i in (SMOOTH, ROUGH))
    return jnp.maximum(smooth, 0), jnp.maximum(rough, 0)


def distances(left: Points, right: Points, kernel: Kernel) -> Distances:
    return _distances(left, right, _products(left, right, kernel, LINEAR, same=False))


def summed_distances(points: Points, kernel: Kernel) -> Float[Array, "rows rows"]:
    """The sum of the two `distances` among a set of rows, in one product. Rounding may leave it just below zero."""
    weights, lengths = _weights(kernel, points)[:LINEAR].sum(0), points.lengths[:, :LINEAR].sum(1)
    left = jnp.column_stack([-2 * weights[None] * points.coordinates, lengths, jnp.ones_like(lengths)])
    return left @ jnp.column_stack([points.coordinates, jnp.ones_like(lengths), lengths]).T


def covariance(left: Points, right: Points, kernel: Kernel, same: Array | bool = False) -> Covariance:
    """`same` marks the pairs that are one row, and so share their private coordinates too."""
    products = _products(left, right, kernel, PARTS, same)
    squares = _distances(left, right, products)
    scales = [kernel.signal[i] * left.amplitude[:, i, None] * right.amplitude[None, :, i] for i in (SMOOTH, ROUGH)]
    # Rounding the tip keeps the kernel positive definite where the distances' rounding error would not.
    tip = 1e-6 if left.lengths.dtype == jnp.float64 else 1e-3
    smooth, rough = jnp.sqrt(squares[SMOOTH] + 1e-12), jnp.sqrt(squares[ROUGH] + tip)
    smooth_decay, rough_decay = scales[SMOOTH] * jnp.exp(-smooth), scales[ROUGH] * jnp.exp(tip**0.5 - rough)
    return Covariance(
        parts=((1 + smooth + smooth**2 / 3) * smooth_decay, rough_decay, products[LINEAR]),
        slopes=((1 + smooth) * smooth_decay / 6, rough_decay / (2 * rough)),
        distances=squares,
    )


def on_diagonal(span: slice) -> Bool[Array, "rows span"]:
    return jnp.eye(span.stop, span.stop - span.start, -span.start, dtype=bool)


def gram(points: Points, kernel: Kernel) -> list[Covariance]:
    """The kernel of a set of rows with itself, panel by panel."""
    return [
        covariance(take(points, slice(span.stop)), take(points, span), kernel, on_diagonal(span))
        for span in linalg.spans(len(points.lengths))
    ]


def jitter(prior: Float[Array, " rows"]) -> Float[Array, " rows"]:
    """The noise below which the working precision cannot factorise the kernel."""
    return (1e-10 if prior.dtype == jnp.float64 else 3e-4) * prior


def among(panel: Array, used: Array) -> Array:
    """A panel with zeros outside the `used` rows and columns."""
    return jnp.where(used[: len(panel), None] & used[None, linalg.span(panel)], panel, 0)


def with_noise(panels: list[Covariance], noise: Float[Array, " rows"], used: Array) -> linalg.Panels:
    """The matrix to invert. Unused rows become rows of the identity, which leaves the others' solution alone."""
    totals, diagonal = [among(panel.total, used) for panel in panels], jnp.where(used, noise, 1)
    return tuple(t + jnp.where(on_diagonal(linalg.span(t)), diagonal[None, linalg.span(t)], 0) for t in totals)
