"""Row tokens: a row's cells, the solver's forecast for it, what its twins say and, in the context, its target."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from flax import nnx
from jaxtyping import Array, Float

from tfmjax.model.cells import BASES
from tfmjax.model.context import Context
from tfmjax.model.guide import SURROUNDINGS
from tfmjax.model.layers import MLP, Dense, masked_mean, side_by_side, single, take
from tfmjax.model.solver import FIRST_KNOT, Forecast
from tfmjax.model.targets import Warp

_CELL_WIDTH = 32
_FLATTERY = 0.01  # Left-out errors read low by about this share, since the kernel was steered on the same rows.


class Scale(NamedTuple):
    """The table's warp, and its typical error in that warp."""

    warp: Warp
    size: Array
    log_variance: Array
    row_noise: Array
    trust: Array  # the share of a second opinion that leaves the least error
    shortfall: Array  # the solver's error without that opinion, over its error with it


class Company(NamedTuple):
    """A row's twins in the context, itself aside."""

    weight: Float[Array, " rows"]
    mean: Float[Array, " rows"]
    scatter: Float[Array, " rows"]


class Outlook(NamedTuple):
    """A row's forecast once its twins have had their say."""

    centre: Float[Array, " rows"]
    doubt: Float[Array, " rows"]  # log of the solver's standard deviation over its typical one
    features: Float[Array, "rows features"]


def _error(context: Context, mean: Array, warp: Array) -> Array:
    """A mean beyond a cap is no error for a row at the cap."""
    warped, valid = context.outcomes.warped[:, warp], context.outcomes.valid
    ends = jnp.stack([jnp.min(warped, where=valid, initial=0), jnp.max(warped, where=valid, initial=0)])
    return warped - jnp.clip(mean, *jnp.where(jnp.isinf(context.target.limits), context.target.limits, ends))


def heed(forecast: Forecast, opinion: Float[Array, " rows"], warp: Warp, trust: Array) -> Forecast:
    """Moves the means of the warped and the plain target towards a second opinion, where there is one."""
    moves = jnp.column_stack([warp.apply(opinion), opinion]) - forecast.means[:, :2]
    return forecast._replace(means=forecast.means.at[:, :2].add(trust * jnp.where(jnp.isfinite(moves), moves, 0)))


def measure(context: Context, forecast: Forecast, warp: Array, row_noise: Array) -> Scale:
    valid, chosen = context.outcomes.valid, take(context.target.warps, warp)

    def mean_error(trust: Array) -> Array:
        means = heed(forecast, context.opinion, chosen, trust).means
        return masked_mean(jnp.abs(_error(context, means[:, 0], warp)), valid)

    trusts = jnp.linspace(0, 1, 11, dtype=forecast.means.dtype)
    errors = jax.vmap(mean_error)(trusts) + 1e-6
    best = (errors * (1 - _FLATTERY * trusts)).argmin()
    size, heeding = errors[best], (trusts[best], errors[0] / errors[best])
    # Steering can explain a handful of rows almost exactly, and their leave-one-out errors then mean little.
    size += 2 * jnp.exp(-valid.sum().astype(size.dtype) / 6)
    return Scale(
        chosen, size, masked_mean(jnp.log(forecast.variance), valid), jax.lax.stop_gradient(row_noise), *heeding
    )


def whole_groups(context: Context, warp: Array) -> Company:
    groups = context.groups
    return Company(groups.weight, groups.warped[:, warp], groups.scatter[:, warp])


def other_twins(context: Context, warp: Array) -> Company:
    group = take(whole_groups(context, warp), context.twins.leader)
    own, miss = context.outcomes.weight, context.outcomes.warped[:, warp] - group.mean
    weight = jnp.where(context.groups.count[context.twins.leader] > 1, group.weight - own, 0)
    share = own / jnp.maximum(weight, 1e-9)
    return Company(weight, group.mean - share * miss, group.scatter - share * group.weight * miss**2)


def outlook(forecast: Forecast, company: Company, scale: Scale) -> Outlook:
    mean, has_twins = forecast.means[:, 0], company.weight > 0
    unknown = company.weight * jnp.maximum(forecast.variance - scale.row_noise, 0)
    trust = unknown / (unknown + scale.row_noise + 1e-20)
    offset = jnp.where(has_twins, company.mean - mean, 0)
    spread = jnp.sqrt(jnp.maximum(company.scatter, 0) / jnp.maximum(company.weight, 1e-9))
    doubt = jnp.clip((jnp.log(forecast.variance) - scale.log_variance) / 2, -6, 12)
    centre = mean + trust * offset
    features = side_by_side(
        jnp.arcsinh(jnp.column_stack([centre, forecast.means[:, 1:FIRST_KNOT]])),
        jnp.arcsinh((scale.warp.apply(forecast.means[:, 1]) - mean) / scale.size),
        jnp.arcsinh((forecast.surroundings[:, 0] - single(jnp.arcsinh(mean))) / single(scale.size)),
        jnp.arcsinh(2 * doubt),
        jnp.max(jnp.clip(forecast.means[:, FIRST_KNOT:], 0, 1), axis=1),
        has_twins,
        jnp.log1p(company.weight),
        trust,
        jnp.arcsinh(offset / scale.size),
        jnp.where(company.weight > 1, jnp.log(spread / scale.size + 0.01) / 2, 0),
        forecast.surroundings,
    )
    return Outlook(centre, single(doubt), features)


def outcomes(context: Context, forecast: Forecast, view: Outlook, scale: Scale, warp: Array) -> tuple[Array, Array]:
    """What only a context row knows: features for its token, and values for other rows to average."""
    rows, knots = context.outcomes, context.target.knots
    warped, exposure = rows.warped[:, warp], jnp.sqrt(rows.weight) / scale.size
    error, twinned_error = (_error(context, mean, warp) * exposure for mean in (forecast.means[:, 0], view.centre))
    features = side_by_side(
        *(jnp.arcsinh(value) for value in (warped, rows.score, error, twinned_error)),
        *(jnp.log(jnp.abs(value) + 0.03) for value in (error, twinned_error)),
        rows.warped[:, 0] <= knots.values[0] + 1e-6,
        rows.warped[:, 0] >= knots.values[-1] - 1e-6,
        single(rows.knot) @ knots.atom,
    )
    error = jnp.clip(error, -8, 8)
    return features, side_by_side(error, jnp.abs(error), warped)


class Tokens(nnx.Module):
    def __init__(self, column_width: int, width: int, rngs: nnx.Rngs):
        self.column = MLP(column_width + BASES, column_width, BASES * _CELL_WIDTH + 1, rngs)
        self.cells = Dense(_CELL_WIDTH, width, rngs, gain=0.3)
        self.table = MLP(column_width + 3, width, width, rngs, gain=0.5)
        self.outlook = MLP(SURROUNDINGS + FIRST_KNOT + 9, 2 * width, width, rngs)
        self.outcome = MLP(9, 2 * width, width, rngs)

    def cell_maps(self, column_tokens: Array, spread_trend: Array, live: Array) -> Array:
        """Each column's token says how its cells are embedded, and how much they count."""
        out = self.column(side_by_side(column_tokens, 10 * spread_trend))
        share = jnp.exp(jax.nn.log_softmax(jnp.where(live, out[:, 0], -1e4)) / 2)
        return share[:, None, None] * out[:, 1:].reshape(len(live), BASES, -1) / BASES**0.5

    def table_token(self, token: Array, scale: Scale) -> Array:
        log_size, noise = jnp.log(scale.size), jnp.log(scale.row_noise + 1e-12)
        sizes = jnp.stack([log_size / 3, scale.log_variance / 2 - log_size, (noise - scale.log_variance) / 5])
        return self.table(jnp.concatenate([token, single(jnp.clip(sizes, -5, 5))]))

    def __call__(self, bases: Array, view: Outlook, cell_maps: Array, table_token: Array) -> Array:
        cells = self.cells(jnp.einsum("rcb,cbw->rw", bases, cell_maps))
        return self.outlook(view.features) + cells + table_token[None]
