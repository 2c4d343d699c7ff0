"""The solver's kernel: a smooth part, a rough part and an additive part, each with its own weight for every basis."""

from typing import NamedTuple

import jax.numpy as jnp
from jaxtyping import Array, Float

from tfmjax.model.cells import BASES, Cells, Columns

PARTS = 3
LINEAR = 2
WEIGHTS = BASES + 1  # a column's last weight serves all its levels


class Settings(NamedTuple):
    """What steering sets. All are logarithms, in units of the warped target."""

    columns: Float[Array, "parts columns weights"]
    projections: Float[Array, "parts 2"]
    variances: Float[Array, " 4"]  # smooth part, rough part, noise that twins share, noise of each row


class Points(NamedTuple):
    """Rows as the kernel sees them. A `private` coordinate is one that no other row has."""

    shared: Float[Array, "rows features"]
    private: Float[Array, "rows columns"]


class Metric(NamedTuple):
    """Squared weights of the points' coordinates, and the variances."""

    shared: Float[Array, "parts features"]
    private: Float[Array, "parts columns"]
    variances: Float[Array, " 4"]


class Guidance(NamedTuple):
    """Learned coordinates of each row, and its share of the smooth and rough parts' amplitude."""

    coordinates: Float[Array, "rows parts coordinates"]
    amplitude: Float[Array, "rows 2"]


class Covariance(NamedTuple):
    parts: tuple[Array, Array, Array]
    slopes: tuple[Array, Array]  # minus the derivative of each distance part in its squared distance
    distances: tuple[Array, Array]  # squared
    prior: Float[Array, " rows"]  # each left row's own variance

    @property
    def total(self) -> Array:
        # The constant carries the doubt about the target's mean.
        return self.parts[0] + self.parts[1] + self.parts[2] + 0.5


def place(cells: Cells, projection: Float[Array, "columns directions"]) -> Points:
    bases, dtype = cells.bases, cells.bases.dtype
    shared = [bases.reshape(len(bases), -1), cells.levels.astype(dtype), bases[..., 0] @ projection]
    return Points(jnp.concatenate(shared, axis=1), cells.unlisted.astype(dtype))


def metric(settings: Settings, columns: Columns) -> Metric:
    dtype = columns.centre.dtype
    squares, projections = (jnp.exp(2 * logs.astype(dtype)) for logs in settings[:2])
    shared = [
        squares[..., :BASES].reshape(PARTS, -1),
        squares[..., BASES] @ columns.slot_columns.T.astype(dtype),
        jnp.repeat(projections, len(columns.live), axis=1),
    ]
    return Metric(jnp.concatenate(shared, axis=1), squares[..., BASES], jnp.exp(settings.variances.astype(dtype)))


def by_column(shared: Float[Array, "... features"], columns: Columns) -> tuple[Array, Array, Array]:
    """Splits values for the coordinates into those of the bases, the levels and the projections."""
    slots, width = columns.slot_columns.shape
    bases, levels, projections = jnp.split(shared, [width * BASES, width * BASES + slots], axis=-1)
    return bases.reshape(*shared.shape[:-1], width, BASES), levels, projections


def covariance(
    left: Points, right: Points | None, metric: Metric, guidance: tuple[Guidance, Guidance] | None = None
) -> Covariance:
    """The kernel between two sets of rows or, if `right` is None, of one set with itself."""
    itself, right = right is None, right or left
    dtype = left.shared.dtype
    lengths = [p.shared**2 @ metric.shared.T + p.private @ metric.private.T for p in (left, right)]
    products = [(left.shared * weights[None]) @ right.shared.T for weights in metric.shared]
    amplitudes = [jnp.ones((len(p.shared), 2), dtype) for p in (left, right)]
    if guidance:
        extra = [g.coordinates.astype(dtype) for g in guidance]
        lengths = [length + (e**2).sum(-1) for length, e in zip(lengths, extra, strict=True)]
        products = [product + extra[0][:, i] @ extra[1][:, i].T for i, product in enumerate(products)]
        amplitudes = [g.amplitude.astype(dtype) for g in guidance]
    if itself:
        diagonal = jnp.eye(len(left.shared), dtype=bool)
        products = [jnp.where(diagonal, lengths[0][:, i, None], product) for i, product in enumerate(products)]

    distances = [jnp.maximum(lengths[0][:, i, None] + lengths[1][None, :, i] - 2 * products[i], 0) for i in range(2)]
    scales = [metric.variances[i] * amplitudes[0][:, i, None] * amplitudes[1][None, :, i] for i in range(2)]
    # Rounding the tip keeps the kernel positive definite where the distances' rounding error would not.
    tip = 1e-6 if dtype == jnp.float64 else 1e-3
    smooth, rough = jnp.sqrt(distances[0] + 1e-12), jnp.sqrt(distances[1] + tip)
    smooth_decay, rough_decay = scales[0] * jnp.exp(-smooth), scales[1] * jnp.exp(tip**0.5 - rough)
    return Covariance(
        parts=((1 + smooth + smooth**2 / 3) * smooth_decay, rough_decay, products[LINEAR]),
        slopes=((1 + smooth) * smooth_decay / 6, rough_decay / (2 * rough)),
        distances=(distances[0], distances[1]),
        prior=amplitudes[0] ** 2 @ metric.variances[:2] + lengths[0][:, LINEAR] + 0.5,
    )


def least_noise(prior: Float[Array, " rows"]) -> Float[Array, " rows"]:
    """The noise below which the working precision cannot factorise the kernel."""
    return (1e-10 if prior.dtype == jnp.float64 else 3e-4) * prior


def with_noise(kernel: Covariance, noise: Float[Array, " rows"], used: Array) -> Float[Array, "rows rows"]:
    """The matrix to invert. Unused rows become rows of the identity, which leaves the others' solution alone."""
    diagonal = jnp.where(used, noise + least_noise(kernel.prior), 1)
    return jnp.where(used[:, None] & used[None], kernel.total, 0) + jnp.diag(diagonal)
