"""The guide reads the pilot solve and gives the final one what a fixed kernel lacks.

That is: coordinates for a link function and for interactions among the kernel's parts, an amplitude that follows
the local roughness, a noise for each row, which discounts outliers and noisy regions, and an amended target, which
can stand in for the value behind a censored one.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from flax import nnx
from jaxtyping import Array, Float

from tfmjax.model.covariance import PARTS, Guidance
from tfmjax.model.layers import MLP, Dense, masked_mean, side_by_side, single

_BINS = 10
_COORDINATES = 4
SURROUNDINGS = _BINS + 13
PILOT_SUMMARY = 4
MESSAGES = 2


class Residuals(NamedTuple):
    """The pilot's leave-one-out residuals, and how they vary with its mean and with each basis."""

    size: Array
    values: Float[Array, "rows 3"]  # one, the residual and its magnitude; zero outside the leaders
    bins: Float[Array, "bins 3"]
    excess: Float[Array, " rows"]  # centred log magnitude, over the number of leaders
    trend: Float[Array, "columns bases"]  # its covariance with each basis
    trust: Float[Array, "columns bases"]


class Amendments(NamedTuple):
    """What a context row's own target changes about its part in the final solve."""

    log_noise: Float[Array, " rows"]
    shift: Float[Array, " rows"]
    messages: Float[Array, "rows messages"]  # further outputs to solve for, which the row tokens read


def _bins(means: Array) -> Array:
    places = jnp.linspace(-2.0, 2.0, _BINS, dtype=jnp.float32)
    return jax.nn.softmax(-4 * (jnp.clip(single(means[:, 1:2]), -3, 3) - places[None]) ** 2)


def _spread_score(residuals: Residuals, bases: Array, own: Array) -> Array:
    """A linear forecast of the residual's log magnitude, less each row's own part in it."""
    return jnp.einsum("rcb,cb->r", bases, residuals.trust * residuals.trend) - own * jnp.einsum(
        "rcb,cb->r", bases**2, residuals.trust
    )


def study(residual: Array, means: Array, bases: Array, leads: Array) -> Residuals:
    size = masked_mean(jnp.abs(residual), leads) + 1e-7
    error, count = jnp.clip(single(residual / size), -8, 8), single(leads.sum())
    values = jnp.where(leads[:, None], side_by_side(jnp.ones_like(error), error, jnp.abs(error)), 0)
    magnitude = jnp.log(jnp.abs(error) + 0.2)
    excess = jnp.where(leads, magnitude - masked_mean(magnitude, leads), 0) / count
    trend = jnp.einsum("r,rcb->cb", excess, bases)
    trust = trend**2 / (trend**2 + 8 * (excess**2).sum() + 1e-12)
    residuals = Residuals(size, values, _bins(means).T @ values, excess, trend, trust)
    score = jnp.where(leads, _spread_score(residuals, bases, excess), 0)
    slope = jnp.maximum(score @ excess, 0) / (masked_mean(score**2, leads) + 1e-6)
    return residuals._replace(trust=slope * trust)


def surroundings(residuals: Residuals, means: Array, bases: Array, distance: Array, *, left_out: bool) -> Array:
    """What the pilot says about each row, from the other rows' targets alone."""
    bins, others = _bins(means), residuals.values[None, :, 0]
    alike, own = bins @ residuals.bins, jnp.zeros(len(means), jnp.float32)
    if left_out:
        alike, own = alike - (bins**2).sum(1, keepdims=True) * residuals.values, residuals.excess
        others = jnp.where(jnp.eye(len(means), dtype=bool), 0, others)
    count = jnp.maximum(others.sum(1, keepdims=True), 1)
    nearness = others / (distance / ((distance * others).sum(1, keepdims=True) / count + 1e-12) + 1e-3)
    views = [alike + jnp.array([[2, 0, 2]], jnp.float32)]
    views += [weights @ residuals.values + 1e-20 for weights in (nearness * nearness, (nearness * nearness) ** 2)]
    return side_by_side(
        jnp.arcsinh(means),
        2 * bins,
        *(2 * view[:, 1] / view[:, 0] for view in views),
        *(jnp.log(jnp.maximum(view[:, 2] / view[:, 0], 0) + 0.03) for view in views),
        jnp.log(views[1][:, 0] / count[:, 0] + 1e-3) / 4,
        jnp.arcsinh(2 * _spread_score(residuals, bases, own)),
    )


def summarise(residuals: Residuals, around: Array, leads: Array) -> Array:
    """How large the residuals are, and how well their surroundings foretell their sign and magnitude."""
    link, near = (masked_mean(around[:, 5 + _BINS + i] * residuals.values[:, 1], leads) for i in (0, 3))
    spread = residuals.excess @ around[:, 9 + _BINS]
    return jnp.stack([single(jnp.log(residuals.size)) / 3, *jnp.arcsinh(10 * jnp.stack([link, near, spread]))])


class Guide(nnx.Module):
    def __init__(self, table_width: int, width: int, rngs: nnx.Rngs):
        self.table = MLP(table_width + PILOT_SUMMARY, width, width, rngs)
        self.row = Dense(SURROUNDINGS, width, rngs)
        self.own = Dense(7, width, rngs)
        self.shape = MLP(width, width, PARTS * _COORDINATES + 2, rngs, gain=0.3)
        self.gate = Dense(width, PARTS + 1, rngs, gain=0.1)
        self.amendments = MLP(width, width, 2 + MESSAGES, rngs, gain=0.05)

    def overview(self, table_token: Array, summary: Array) -> Array:
        return self.table(jnp.concatenate([table_token, summary]))

    def __call__(self, around: Array, overview: Array, size: Array) -> Guidance:
        out = self.shape(jax.nn.gelu(self.row(around) + overview[None]))
        # Guidance is as noisy as the pilot, so a nearly exact fit can afford little of it.
        gate = jnp.exp(jnp.clip(self.gate(overview), -8, 2)) * single(size / (size + 0.1))
        coordinates = out[:, 2:].reshape(len(out), PARTS, -1) * gate[None, :PARTS, None] / 2
        return Guidance(coordinates, jnp.exp(2 * jnp.tanh(out[:, :2] * gate[PARTS] / 2)))

    def amend(self, around: Array, overview: Array, residuals: Residuals, outcome: Array) -> Amendments:
        """`outcome` holds five facts about each row's own target."""
        error, size = residuals.values[:, 1], single(residuals.size)
        own = side_by_side(jnp.arcsinh(error), jnp.log(jnp.abs(error) + 0.3), outcome)
        out = self.amendments(jax.nn.gelu(self.row(around) + self.own(own) + overview[None]))
        return Amendments(5 * jnp.tanh(out[:, 0] / 3), out[:, 1] * size**1.5 / (size + 0.02), 4 * out[:, 2:])
