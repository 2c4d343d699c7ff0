"""What the first-stage GP's leave-one-out residuals say about each row: features for the networks."""

from typing import NamedTuple

import jax
from jaxtyping import Array, Float

from tfmjax.model.arrays import masked_mean, side_by_side, single
from tfmjax.model.backend import add_at, xp
from tfmjax.model.gp.marginal_likelihood import Means
from tfmjax.model.layers import softmax

_BINS = 10
NEIGHBOURHOOD = _BINS + 13
RESIDUAL_SUMMARY = 4
ERROR_LIMIT = 8  # in mean absolute errors; keeps one outlier from deciding a local average
_BIN_PRIOR = (2, 0, 2)  # two rows of no bias and typical magnitude, added to every bin


class Residuals(NamedTuple):
    """The residuals, and how they vary with the mean and with each basis."""

    size: Array  # the mean absolute residual
    error: Float[Array, " rows"]  # in units of `size`
    moments: Float[Array, "rows 3"]  # one, the error and its magnitude; zero outside the distinct rows
    bins: Float[Array, "bins 3"]  # their sums over soft bins of the mean
    excess: Float[Array, " rows"]  # centred log magnitude, over the number of distinct rows
    trend: Float[Array, "columns bases"]  # its covariance with each basis
    shrinkage: Float[Array, "columns bases"]


class Neighbourhood(NamedTuple):
    """From the other rows' targets alone. Three smoothers average them: by like mean, by near rows, by the nearest."""

    mean: Float[Array, " rows"]
    other_means: Float[Array, "rows 4"]
    bins: Float[Array, "rows bins"]
    bias: tuple[Array, Array, Array]
    log_magnitude: tuple[Array, Array, Array]
    log_density: Float[Array, " rows"]
    linear_magnitude: Float[Array, " rows"]

    @property
    def stacked(self) -> Float[Array, "rows neighbourhood"]:
        return side_by_side(*jax.tree.leaves(self))


def _bins(means: Means) -> Array:
    places = xp.linspace(-2.0, 2.0, _BINS, dtype=xp.float32)
    return softmax(-4 * (xp.clip(single(means.score[:, None]), -3, 3) - places[None]) ** 2)


def _linear_magnitude(residuals: Residuals, bases: Array, own: Array) -> Array:
    """A linear forecast of the residual's log magnitude, less each row's own part in it."""
    whole = xp.tensordot(bases, residuals.shrinkage * residuals.trend)
    return whole - own * xp.tensordot(bases**2, residuals.shrinkage)


def relative_error(residual: Array, size: Array, used: Array) -> Array:
    return xp.where(used, xp.clip(single(residual / size), -ERROR_LIMIT, ERROR_LIMIT), 0)


def describe_residuals(residual: Array, means: Means, bases: Array, used: Array) -> Residuals:
    size = masked_mean(xp.abs(residual), used) + 1e-7
    error = relative_error(residual, size, used)
    moments, magnitude = side_by_side(used, error, xp.abs(error)), xp.log(xp.abs(error) + 0.2)
    excess = xp.where(used, magnitude - masked_mean(magnitude, used), 0) / single(used.sum())
    trend = xp.tensordot(excess, bases, 1)
    shrinkage = trend**2 / (trend**2 + 8 * (excess**2).sum() + 1e-12)
    residuals = Residuals(size, error, moments, _bins(means).T @ moments, excess, trend, shrinkage)
    score = xp.where(used, _linear_magnitude(residuals, bases, excess), 0)
    slope = xp.maximum(score @ excess, 0) / (masked_mean(score**2, used) + 1e-6)
    return residuals._replace(shrinkage=slope * shrinkage)


def nearby_moments(residuals: Residuals, distance: Float[Array, "queries rows"], own: slice | None = None) -> Array:
    """`[queries, 6]`: the moments, summed with two falling powers of the distance. `own` are the queries' rows."""
    used = residuals.moments[:, 0]
    count = used.sum() - (0 if own is None else used[own, None])
    nearness = distance * (xp.maximum(count, 1) / ((distance @ used)[:, None] + 1e-12))
    nearness += 1e-3
    nearness = 1 / (nearness * nearness)
    if own is not None:
        nearness = add_at(
            nearness, (diagonal := (xp.arange(len(distance)), xp.arange(own.start, own.stop))), -nearness[diagonal]
        )
    return xp.hstack([nearness @ residuals.moments, (nearness * nearness) @ residuals.moments]) + 1e-20


def neighbourhood(residuals: Residuals, means: Means, bases: Array, nearby: Array, *, left_out: bool) -> Neighbourhood:
    bins, used = _bins(means), residuals.moments[:, 0]
    alike, own, count = bins @ residuals.bins, xp.zeros(len(bins), xp.float32), used.sum()
    if left_out:
        alike, own, count = alike - (bins**2).sum(1, keepdims=True) * residuals.moments, residuals.excess, count - used
    sums = [alike + xp.array([_BIN_PRIOR], xp.float32), *xp.split(nearby, 2, axis=1)]
    weight, error, magnitude = zip(*(each.T for each in sums), strict=True)
    return Neighbourhood(
        single(xp.arcsinh(means.warped)),
        side_by_side(xp.arcsinh(means.score), xp.arcsinh(means.parts)),
        2 * bins,
        jax.tree.map(lambda total, mass: 2 * total / mass, error, weight),
        jax.tree.map(lambda total, mass: xp.log(xp.maximum(total / mass, 0) + 0.03), magnitude, weight),
        xp.log(weight[1] / xp.maximum(count, 1) + 1e-3) / 4,
        xp.arcsinh(2 * _linear_magnitude(residuals, bases, own)),
    )


def summarise(residuals: Residuals, around: Neighbourhood, used: Array) -> Float[Array, " summary"]:
    """How large the residuals are, and how well their neighbourhoods foretell their sign and magnitude."""
    (bias_by_mean, *_), (magnitude_by_mean, magnitude_nearby, _) = around.bias, around.log_magnitude
    signs = [masked_mean(feature * residuals.error, used) for feature in (bias_by_mean, magnitude_by_mean)]
    foretold = xp.stack([*signs, residuals.excess @ magnitude_nearby])
    return xp.append(single(xp.log(residuals.size)) / 3, xp.arcsinh(10 * foretold))
