"""The kernel: a Matérn 5/2 (smooth), a Matérn 1/2 (rough) and a linear part, each with its own ARD weights."""

from typing import NamedTuple

import numpy as np
from jaxtyping import Array, Float

from tfmjax.model.arrays import at_least, take
from tfmjax.model.backend import add_at, each, masked, with_diagonal, xp
from tfmjax.model.features import BASES, Columns, Features
from tfmjax.model.gp import linalg

PARTS = 3
SMOOTH, ROUGH, LINEAR = range(PARTS)
WEIGHTS = BASES + 1  # a column's last weight serves all its levels
MEAN_VARIANCE = 0.5  # of the target's unknown mean
# Past this many standard deviations beyond the range, the variance may be larger by this factor of itself.
_UNSEEN_REACH, _UNSEEN_VARIANCE = 0.3, 2.5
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

    # After the coordinates come the `lengths` and a one, so that a squared distance is a single product.
    extended: Float[Array, "rows coordinates"]
    amplitude: Float[Array, "rows 2"] | None

    @property
    def lengths(self) -> Float[Array, "rows parts"]:
        """Squared, the private coordinates included."""
        return self.extended[:, -1 - PARTS : -1]


class Covariance(NamedTuple):
    parts: tuple[Array, Array, Array]
    distances: Distances
    slopes: tuple[Array, Array] | None  # minus the derivative of each Matérn part in its squared distance

    @property
    def total(self) -> Array:
        total = self.parts[SMOOTH] + self.parts[ROUGH]
        total += self.parts[LINEAR]
        total += MEAN_VARIANCE
        return total


def make_inputs(features: Features, projection: Float[Array, "columns directions"]) -> Inputs:
    bases, dtype = features.bases, features.bases.dtype
    shared = [bases.reshape(len(bases), -1), features.levels.astype(dtype), features.z_score @ projection]
    return Inputs(xp.concatenate(shared, axis=1), features.unlisted.astype(dtype))


def make_kernel(logs: Hyperparameters, columns: Columns) -> Kernel:
    dtype = columns.centre.dtype
    squares, projections = (xp.exp(2 * field.astype(dtype)) for field in (logs.columns, logs.projections))
    shared = [
        squares[..., :BASES].reshape(PARTS, -1),
        squares[..., BASES] @ columns.slot_columns.T.astype(dtype),
        xp.repeat(projections, len(columns.live), axis=1),
    ]
    signal, noises = xp.split(xp.exp(logs.variances.astype(dtype)), 2)
    return Kernel(xp.concatenate(shared, axis=1), squares[..., BASES], signal, *noises)


def by_column(shared: Float[Array, "... features"], columns: Columns) -> tuple[Array, Array, Array]:
    """Splits values for the coordinates into those of the bases, the levels and the projections."""
    slots, width = columns.slot_columns.shape
    bases, levels, projections = xp.split(shared, [width * BASES, width * BASES + slots], axis=-1)
    return bases.reshape(*shared.shape[:-1], width, BASES), levels, projections


def locate(inputs: Inputs, kernel: Kernel, deep: DeepFeatures | None = None) -> Points:
    shared = inputs.shared
    lengths, ones = shared**2 @ kernel.shared.T + inputs.private @ kernel.private.T, xp.ones_like(shared[:, :1])
    if deep is None:
        return Points(xp.hstack([shared, lengths, ones]), None)
    learned, amplitude = (field.astype(shared.dtype) for field in deep)
    return Points(
        xp.hstack([shared, learned.reshape(len(learned), -1), lengths + (learned**2).sum(-1), ones]), amplitude
    )


def prior_variance(points: Points, kernel: Kernel) -> Float[Array, " rows"]:
    signal = kernel.signal.sum() if points.amplitude is None else points.amplitude**2 @ kernel.signal
    return signal + points.lengths[:, LINEAR] + MEAN_VARIANCE


def part_weights(points: Points, kernel: Kernel, part: int) -> Float[Array, " coordinates"]:
    """For `points.extended`. Each part has its own share of the deep coordinates, which follow the shared ones."""
    own = xp.eye(PARTS, dtype=kernel.shared.dtype)[part]
    deep = (points.extended.shape[1] - kernel.shared.shape[1] - 1) // PARTS - 1
    return xp.concatenate([kernel.shared[part], xp.repeat(own, deep), xp.zeros(PARTS + 1, own.dtype)])


def _form(points: Points, kernel: Kernel, part: int) -> Array:
    """Its product with other rows' `extended` is the squared distance in a Matérn part, or else the linear part."""
    weights, own = part_weights(points, kernel, part), xp.eye(PARTS, dtype=kernel.shared.dtype)[part]
    if part == LINEAR:
        return points.extended * weights[None]
    lengths = xp.column_stack([xp.broadcast_to(own, points.lengths.shape), points.lengths[:, part]])
    return add_at(points.extended * (-2 * weights[None]), np.s_[:, -1 - PARTS :], lengths)


def _products(left: Points, right: Points, kernel: Kernel, part: int) -> Array:
    if len(left.extended) <= len(right.extended):
        return _form(left, kernel, part) @ right.extended.T
    return left.extended @ _form(right, kernel, part).T


def distances(left: Points, right: Points, kernel: Kernel) -> Distances:
    smooth, rough = (at_least(_products(left, right, kernel, part), 1e-12) for part in (SMOOTH, ROUGH))
    return smooth, rough


def summed_distances(left: Points, right: Points, kernel: Kernel) -> Float[Array, "left right"]:
    """The sum of the two `distances`, in one product. Rounding may leave it just below zero."""
    return (_form(left, kernel, SMOOTH) + _form(left, kernel, ROUGH)) @ right.extended.T


def _decay(exponent: Array, left: Points, right: Points, part: int) -> Array:
    decay = xp.exp(exponent)
    if left.amplitude is not None and right.amplitude is not None:
        decay *= left.amplitude[:, part, None]
        decay *= right.amplitude[:, part].copy()[None]
    return decay


def covariance(left: Points, right: Points, kernel: Kernel, *, panel: bool = False, slopes: bool = False) -> Covariance:
    """In a `panel`, the right rows are the last of the left ones, and share their private coordinates too."""
    (smooth, rough), linear = distances(left, right, kernel), _products(left, right, kernel, LINEAR)
    if panel:
        smooth, rough = with_diagonal(smooth, 1e-12), with_diagonal(rough, 0.0)
        linear = with_diagonal(linear, right.lengths[:, LINEAR])
    # Rounding the tip keeps the kernel positive definite where the distances' rounding error would not.
    tip, log_signal = 1e-6 if linear.dtype == xp.float64 else 1e-3, xp.log(kernel.signal)
    rough_root = xp.sqrt(rough + tip)
    exponential = _decay(log_signal[ROUGH] + tip**0.5 - rough_root, left, right, ROUGH)

    factor = xp.sqrt(smooth)
    decay = _decay(log_signal[SMOOTH] - factor, left, right, SMOOTH)
    factor += 1
    matern = smooth * (1 / 3)
    matern += factor
    matern *= decay
    if not slopes:
        return Covariance((matern, exponential, linear), (smooth, rough), None)
    factor *= decay
    factor *= 1 / 6
    rough_root *= 2
    return Covariance((matern, exponential, linear), (smooth, rough), (factor, exponential / rough_root))


def unseen_variance(
    kernel: Kernel, columns: Columns, excursions: Float[Array, "queries columns"], relevance: Array, usual: Array
) -> Array:
    """What a query has for lying past the context's range, where the bases made from ranks stop.

    It is what the Matérn parts would add if those bases went on; and more of the `usual` predictive variance, since
    the errors are known only within the range. A column of no `relevance`, such as a row number, adds none of that.
    """
    weights = by_column(kernel.shared, columns)[0][:LINEAR, :, 1:-1].sum(-1)
    excursions = excursions.astype(weights.dtype).clip(0, 1e3)
    smooth, rough = xp.sqrt(weights @ (excursions**2).T)
    lost = xp.stack([1 - (1 + smooth + smooth**2 / 3) * xp.exp(-smooth), 1 - xp.exp(-rough)]).clip(0, 1)
    beyond = (xp.tanh(excursions / _UNSEEN_REACH) * relevance[None]).max(1)
    return kernel.signal @ lost + _UNSEEN_VARIANCE * usual * beyond


def gram_panel(points: Points, kernel: Kernel, span: slice, *, slopes: bool = False) -> Covariance:
    """One panel of the kernel of a set of rows with itself."""
    return covariance(take(points, slice(span.stop)), take(points, span), kernel, panel=True, slopes=slopes)


def jitter(prior: Float[Array, " rows"]) -> Float[Array, " rows"]:
    """The noise below which the working precision cannot factorise the kernel."""
    return (1e-10 if prior.dtype == xp.float64 else 3e-4) * prior


def among(panel: Array, used: Array) -> Array:
    """A panel with zeros outside the `used` rows and columns."""
    return masked(panel, used[: len(panel), None], used[None, linalg.span(panel)])


def with_noise(panel: Covariance, variance: Float[Array, " rows"], used: Array) -> Array:
    """A panel of the matrix to invert. Unused rows become rows of the identity, which leaves the others alone."""
    total = among(panel.total, used)
    return with_diagonal(total, xp.where(used, variance, 1)[linalg.span(total)])


def noisy_gram(points: Points, kernel: Kernel, noise: Array | float, used: Array, start: int = 0) -> linalg.Panels:
    """The panels of the matrix to invert, from column `start` on."""
    prior = prior_variance(points, kernel)
    variance, spans = prior + jitter(prior) + noise, linalg.spans(len(used) - start, start)
    return tuple(each(lambda span: with_noise(gram_panel(points, kernel, span), variance, used), spans))
