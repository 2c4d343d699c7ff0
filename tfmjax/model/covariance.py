"""The solver's kernel: a smooth part, a rough part and an additive part, each with its own weight for every basis."""

from typing import NamedTuple

import jax.numpy as jnp
from jaxtyping import Array, Bool, Float

from tfmjax.model import linalg
from tfmjax.model.cells import BASES, Cells, Columns
from tfmjax.model.layers import take

PARTS = 3
LINEAR = 2
WEIGHTS = BASES + 1  # a column's last weight serves all its levels
_MEAN_DOUBT = 0.5  # the variance of the target's unknown mean
Distances = tuple[Float[Array, "left right"], Float[Array, "left right"]]  # squared, in the smooth and the rough part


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


class Sites(NamedTuple):
    """Rows under one metric, with any guidance."""

    coordinates: Float[Array, "rows coordinates"]
    lengths: Float[Array, "rows parts"]  # squared, the private coordinates included
    amplitude: Float[Array, "rows 2"]


class Covariance(NamedTuple):
    parts: tuple[Array, Array, Array]
    slopes: tuple[Array, Array]  # minus the derivative of each distance part in its squared distance
    distances: Distances

    @property
    def total(self) -> Array:
        return self.parts[0] + self.parts[1] + self.parts[2] + _MEAN_DOUBT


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


def _weights(metric: Metric, sites: Sites) -> Float[Array, "parts coordinates"]:
    """Each part has its own share of the guide's coordinates, which follow the shared ones."""
    guided = (sites.coordinates.shape[1] - metric.shared.shape[1]) // PARTS
    return jnp.hstack([metric.shared, jnp.repeat(jnp.eye(PARTS, dtype=metric.shared.dtype), guided, axis=1)])


def locate(points: Points, metric: Metric, guidance: Guidance | None = None) -> Sites:
    coordinates, dtype = points.shared, points.shared.dtype
    lengths = coordinates**2 @ metric.shared.T + points.private @ metric.private.T
    if guidance is None:
        return Sites(coordinates, lengths, jnp.ones_like(lengths[:, :2]))
    learned, amplitude = (field.astype(dtype) for field in guidance)
    coordinates = jnp.hstack([coordinates, learned.reshape(len(learned), -1)])
    return Sites(coordinates, lengths + (learned**2).sum(-1), amplitude)


def prior_variance(sites: Sites, metric: Metric) -> Float[Array, " rows"]:
    return sites.amplitude**2 @ metric.variances[:2] + sites.lengths[:, LINEAR] + _MEAN_DOUBT


def _products(left: Sites, right: Sites, metric: Metric, parts: int, same: Array | bool) -> list[Array]:
    products = [(left.coordinates * w[None]) @ right.coordinates.T for w in _weights(metric, left)[:parts]]
    return [jnp.where(same, left.lengths[:, i, None], product) for i, product in enumerate(products)]


def _distances(left: Sites, right: Sites, products: list[Array]) -> Distances:
    smooth, rough = (left.lengths[:, i, None] + right.lengths[None, :, i] - 2 * products[i] for i in range(2))
    return jnp.maximum(smooth, 0), jnp.maximum(rough, 0)


def distances(left: Sites, right: Sites, metric: Metric) -> Distances:
    return _distances(left, right, _products(left, right, metric, 2, same=False))


def summed_distances(sites: Sites, metric: Metric) -> Float[Array, "rows rows"]:
    """The sum of the two `distances` among a set of rows, in one product. Rounding may leave it just below zero."""
    weights, lengths = _weights(metric, sites)[:LINEAR].sum(0), sites.lengths[:, :LINEAR].sum(1)
    left = jnp.column_stack([-2 * weights[None] * sites.coordinates, lengths, jnp.ones_like(lengths)])
    return left @ jnp.column_stack([sites.coordinates, jnp.ones_like(lengths), lengths]).T


def covariance(left: Sites, right: Sites, metric: Metric, same: Array | bool = False) -> Covariance:
    """`same` marks the pairs that are one row, and so share their private coordinates too."""
    products = _products(left, right, metric, PARTS, same)
    squares = _distances(left, right, products)
    scales = [metric.variances[i] * left.amplitude[:, i, None] * right.amplitude[None, :, i] for i in range(2)]
    # Rounding the tip keeps the kernel positive definite where the distances' rounding error would not.
    tip = 1e-6 if left.lengths.dtype == jnp.float64 else 1e-3
    smooth, rough = jnp.sqrt(squares[0] + 1e-12), jnp.sqrt(squares[1] + tip)
    smooth_decay, rough_decay = scales[0] * jnp.exp(-smooth), scales[1] * jnp.exp(tip**0.5 - rough)
    return Covariance(
        parts=((1 + smooth + smooth**2 / 3) * smooth_decay, rough_decay, products[LINEAR]),
        slopes=((1 + smooth) * smooth_decay / 6, rough_decay / (2 * rough)),
        distances=squares,
    )


def on_diagonal(span: slice) -> Bool[Array, "rows span"]:
    return jnp.eye(span.stop, span.stop - span.start, -span.start, dtype=bool)


def own_covariance(sites: Sites, metric: Metric) -> list[Covariance]:
    """The kernel of a set of rows with itself, panel by panel."""
    return [
        covariance(take(sites, slice(span.stop)), take(sites, span), metric, on_diagonal(span))
        for span in linalg.spans(len(sites.lengths))
    ]


def least_noise(prior: Float[Array, " rows"]) -> Float[Array, " rows"]:
    """The noise below which the working precision cannot factorise the kernel."""
    return (1e-10 if prior.dtype == jnp.float64 else 3e-4) * prior


def among(panel: Array, used: Array) -> Array:
    """A panel with zeros outside the `used` rows and columns."""
    return jnp.where(used[: len(panel), None] & used[None, linalg.span(panel)], panel, 0)


def with_noise(kernel: list[Covariance], noise: Float[Array, " rows"], used: Array) -> linalg.Panels:
    """The matrix to invert. Unused rows become rows of the identity, which leaves the others' solution alone."""
    totals, diagonal = [among(panel.total, used) for panel in kernel], jnp.where(used, noise, 1)
    return tuple(t + jnp.where(on_diagonal(linalg.span(t)), diagonal[None, linalg.span(t)], 0) for t in totals)
