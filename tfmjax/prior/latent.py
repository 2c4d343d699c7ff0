"""How rows are laid out and how columns depend on each other, before any column gets its units."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float

from tfmjax.prior.curves import ACTIVATIONS, activate, blend, sine, to_uniform, unit
from tfmjax.prior.places import draw_fields, draw_places
from tfmjax.prior.plan import MOST_LEVELS, Plan, draw_repeats
from tfmjax.prior.random_pool import RandomPool

FACTORS = 16
CAUSAL_LAYERS = 3


class Latent(NamedTuple):
    """`node` is a column of the causal graph that is never shown; `effect` comes of entity, place and time."""

    values: Float[Array, "rows columns"]
    anchored: Bool[Array, " columns"]
    group: Float[Array, " rows"]
    groups: Float[Array, ""]
    node: Float[Array, " rows"]
    effect: Float[Array, " rows"]
    noise_row: Array


def draw_latent(pool: RandomPool, plan: Plan) -> Latent:
    layout, rows, columns = plan.layout, len(plan.is_query), len(plan.active)
    group, groups = _groups(pool, plan)
    places = draw_places(pool, plan, group)
    fields, field_effect = draw_fields(pool, plan, places, group, columns + 1 + FACTORS)

    sources = pool.normal(fields.shape)
    flat_share = jnp.where(plan.simulated, pool.select((0.65, 1.0), (0.2, 0.0), (0.15, 0.5)), 0.6 * pool.uniform() ** 2)
    sources = jnp.where(pool.chance(flat_share, fields.shape[1:]), 12**0.5 * (to_uniform(sources) - 0.5), sources)
    placed = layout["panel"] | layout["spatial"] | layout["series"]
    field_share = placed * jnp.clip(pool.uniform(-0.3, 1.2) + 0.4 * pool.normal(fields.shape[1:]), 0, 0.995)
    sources = blend(sources, fields, jnp.where(layout["lagged"], 1 - pool.log_uniform(1e-4, 0.3), field_share))

    values = _correlate(pool, plan, sources[:, : columns + 1], sources[:, columns + 1 :])
    values = _cause(pool, plan, values)
    values = _gather_round_centres(pool, plan, values, group)

    entity_effect = pool.normal((MOST_LEVELS,))[group]
    entity_share = jnp.where(layout["panel"], pool.uniform(0.1, 1), layout["clusters"])
    effect = blend(field_effect, entity_effect, entity_share)

    anchored = jnp.pad(places.shown, (0, columns))[:columns]
    anchors = jnp.pad(places.values, ((0, 0), (0, columns)))[:, :columns]
    shown = jnp.where(anchored, anchors, values[:, :columns])

    source = draw_repeats(pool, plan, 0.16)
    near = pool.chance(0.45)
    moved = near & ~anchored & pool.chance(pool.uniform(0.2, 1.5), (columns,))
    # Near-duplicates are often one subject measured twice, whose unexplained part carries over.
    return Latent(
        values=shown[source] + moved * pool.log_uniform(0.003, 0.3) * pool.normal((rows, columns)),
        anchored=anchored,
        group=group[source].astype(jnp.float32),
        groups=groups,
        node=values[source, columns],
        effect=effect[source],
        noise_row=jnp.where(pool.chance(jnp.where(near, 0.7, 0.15)), source, jnp.arange(rows)),
    )


def _groups(pool: RandomPool, plan: Plan) -> tuple[Array, Array]:
    """The entity of a panel or the cluster of a mixture that each row belongs to, and how many there are."""
    most = jnp.clip(plan.rows / 3, 4, MOST_LEVELS)
    groups = jnp.floor(jnp.where(plan.layout["panel"], pool.log_uniform(4, most), pool.log_uniform(2, most**0.7 + 2)))
    unevenness = jnp.maximum(pool.uniform(0, 2.5), 1)
    return (groups * pool.uniform(size=plan.is_query.shape) ** unevenness).astype(jnp.int32), groups


def _correlate(pool: RandomPool, plan: Plan, own: Array, factors: Array) -> Array:
    """Mix each column with common factors, whose loadings vary smoothly from column to column in a spectrum."""
    layout, width = plan.layout, own.shape[1]
    order = jnp.arange(FACTORS, dtype=jnp.float32)[:, None]
    size = (FACTORS, width)
    loadings = pool.normal(size) * jnp.exp(pool.uniform(0, 1.5) * pool.normal(size))
    loadings += (order == 0) * pool.select((0.6, 0.0), (0.4, pool.uniform(1, 4)))
    loadings *= (order < pool.log_uniform(1, plan.columns + 1)) * (order + 1) ** -pool.uniform(0, 0.8)
    bands = sine(order * (2.5 * jnp.arange(width) / plan.columns + pool.uniform(0, 6.3, (FACTORS, 1))))
    bands *= (order + 1) ** -pool.uniform(0.8, 3)
    # What a spectrum measures lies in its faint components as much as in its strong ones.
    bands = jnp.where(jnp.arange(width) == width - 1, pool.normal((FACTORS, 1)) * 0.7**order, bands)
    common = unit(factors @ jnp.where(layout["spectra"], bands, loadings))

    share = jax.nn.sigmoid(pool.uniform(-3, 2.7) + pool.uniform(0.5, 2) * pool.normal((width,)))
    share = jnp.where(layout["spectra"], 1 - pool.log_uniform(1e-5, 0.1), share)
    independent = layout["grid"] | layout["lagged"] | (layout["design"] & pool.chance(0.85))
    return blend(own, common, share * ~independent)


def _cause(pool: RandomPool, plan: Plan, values: Array) -> Array:
    """Replace some columns, layer by layer, by noisy nonlinear functions of a few columns of earlier layers."""
    layout, width = plan.layout, values.shape[1]
    is_node = jnp.arange(width) == width - 1
    free = ~(layout["grid"] | layout["lagged"] | layout["spectra"])
    causal = free & pool.chance(jnp.where(plan.source["node"], 0.9, jnp.where(layout["design"], 0.12, 0.55)))
    depth = (1 + pool.index(CAUSAL_LAYERS, (width,))) * pool.chance(causal * pool.uniform(0.3, 0.95), (width,))
    depth = jnp.where(is_node & pool.chance(0.5), 0, depth)

    # Log-normal weights leave each column with a few parents that matter.
    influence = jnp.append(plan.active, plan.source["node"] * pool.log_uniform(1, 3 * plan.columns))
    size = (width, 2 * width)
    weights = pool.normal(size) * jnp.exp(2 * pool.normal(size)) * influence[:, None]
    weights *= depth[:, None] < jnp.tile(depth, 2)
    weights *= pool.log_uniform(0.5, 2, size[1:]) * jax.lax.rsqrt((weights**2).sum(0) + 1e-12)
    bias = 0.6 * pool.normal(size[1:])
    kind = pool.index(ACTIVATIONS, size[1:]) * pool.chance(pool.uniform(0.2, 1), size[1:])
    multiplies = pool.chance(0.25, (width,))
    noise = pool.log_uniform(0.08, 1) * pool.log_uniform(0.3, 2, (width,))

    def layer(values: Array, number: Array) -> tuple[Array, None]:
        first, second = jnp.split(activate(values @ weights + bias, kind), 2, axis=1)
        caused = unit(jnp.where(multiplies, first * (second + 1), first + 0.5 * second))
        caused = 6 * jnp.tanh(caused / 6)
        return jnp.where(depth == number, blend(caused, values, noise**2 / (1 + noise**2)), values), None

    return jax.lax.scan(layer, values, 1 + jnp.arange(CAUSAL_LAYERS))[0]


def _gather_round_centres(pool: RandomPool, plan: Plan, values: Array, group: Array) -> Array:
    """Pull rows towards their group's centre; in a panel, some columns are constant within each entity."""
    size = values.shape[1:]
    in_panel = pool.select((pool.uniform(0, 0.7), 1.0), (0.2, 0.0), (0.4, pool.uniform(0.4, 1, size)), size=size)
    in_mixture = jax.nn.sigmoid(pool.uniform(-1, 3) + pool.normal(size))
    share = plan.layout["panel"] * in_panel + plan.layout["clusters"] * in_mixture
    spread = jnp.exp(0.3 * plan.layout["clusters"] * pool.normal((MOST_LEVELS,)))[group]
    # Other rows serve as the centres, so that columns depend on each other between groups as they do within.
    return unit(blend(values * spread[:, None], values[len(values) - 1 - group], share))
