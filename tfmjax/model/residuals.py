"""What the first-stage GP's leave-one-out residuals say about each row: features for the networks."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from tfmjax.model.arrays import masked_mean, side_by_side, single
from tfmjax.model.gp.marginal_likelihood import Means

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
    places = jnp.linspace(-2.0, 2.0, _BINS, dtype=jnp.float32)
    return jax.nn.softmax(-4 * (jnp.clip(single(means.score[:, None]), -3, 3) - places[None]) ** 2)


def _linear_magnitude(residuals: Residuals, bases: Array, own: Array) -> Array:
    """A linear forecast of the residual's log magnitude, less each row's own part in it."""
    whole = jnp.einsum("rcb,cb->r", bases, residuals.shrinkage * residuals.trend)
    return whole - own * jnp.einsum("rcb,cb->r", bases**2, residuals.shrinkage)


def describe_residuals(residual: Array, means: Means, bases: Array, used: Array) -> Residuals:
    size = masked_mean(jnp.abs(residual), used) + 1e-7
    error = jnp.where(used, jnp.clip(single(residual / size), -ERROR_LIMIT, ERROR_LIMIT), 0)
    moments, magnitude = side_by_side(used, error, jnp.abs(error)), jnp.log(jnp.abs(error) + 0.2)
    excess = jnp.where(used, magnitude - masked_mean(magnitude, used), 0) / single(used.sum())
    trend = jnp.einsum("r,rcb->cb", excess, bases)
    shrinkage = trend**2 / (trend**2 + 8 * (excess**2).sum() + 1e-12)
    residuals = Residuals(size, error, moments, _bins(means).T @ moments, excess, trend, shrinkage)
    score = jnp.where(used, _linear_magnitude(residuals, bases, excess), 0)
    slope = jnp.maximum(score @ excess, 0) / (masked_mean(score**2, used) + 1e-6)
    return residuals._replace(shrinkage=slope * shrinkage)


def neighbourhood(
    residuals: Residuals, means: Means, bases: Array, distance: Array, *, left_out: bool
) -> Neighbourhood:
    bins, others = _bins(means), residuals.moments.T[:1]
    alike, own = bins @ residuals.bins, jnp.zeros(len(bins), jnp.float32)
    if left_out:
        alike, own = alike - (bins**2).sum(1, keepdims=True) * residuals.moments, residuals.excess
        others = jnp.where(jnp.eye(len(bins), dtype=bool), 0, others)
    count = jnp.maximum(others.sum(1, keepdims=True), 1)
    nearness = others / (distance / ((distance * others).sum(1, keepdims=True) / count + 1e-12) + 1e-3)
    sums = [alike + jnp.array([_BIN_PRIOR], jnp.float32)]
    sums += [weights @ residuals.moments + 1e-20 for weights in (nearness * nearness, (nearness * nearness) ** 2)]
    weight, error, magnitude = zip(*(each.T for each in sums), strict=True)
    return Neighbourhood(
        single(jnp.arcsinh(means.warped)),
        side_by_side(jnp.arcsinh(means.score), jnp.arcsinh(means.parts)),
        2 * bins,
        jax.tree.map(lambda total, mass: 2 * total / mass, error, weight),
        jax.tree.map(lambda total, mass: jnp.log(jnp.maximum(total / mass, 0) + 0.03), magnitude, weight),
        jnp.log(weight[1] / count[:, 0] + 1e-3) / 4,
        jnp.arcsinh(2 * _linear_magnitude(residuals, bases, own)),
    )


def summarise(residuals: Residuals, around: Neighbourhood, used: Array) -> Float[Array, " summary"]:
    """How large the residuals are, and how well their neighbourhoods foretell their sign and magnitude."""
    (bias_by_mean, *_), (magnitude_by_mean, magnitude_nearby, _) = around.bias, around.log_magnitude
    signs = [masked_mean(feature * residuals.error, used) for feature in (bias_by_mean, magnitude_by_mean)]
    foretold = jnp.stack([*signs, residuals.excess @ magnitude_nearby])
    return jnp.append(single(jnp.log(residuals.size)) / 3, jnp.arcsinh(10 * foretold))
