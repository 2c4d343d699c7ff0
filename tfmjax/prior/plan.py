"""The choices that hold for a whole table: its size, its layout, its kind of target and its noise."""

from typing import NamedTuple

import jax.numpy as jnp
from jaxtyping import Array, Bool, Float

from tfmjax.prior.random_pool import RandomPool
from tfmjax.table import Shape

LAYOUTS = {
    "design": 0.16,
    "grid": 0.04,
    "correlated": 0.39,
    "clusters": 0.10,
    "panel": 0.10,
    "spatial": 0.08,
    "series": 0.08,
    "spectra": 0.03,
    "lagged": 0.02,
}
MOST_LEVELS = 256


class Plan(NamedTuple):
    """Rows are drawn with the queries first, so that those in use are the first `rows` of them."""

    layout: dict[str, Bool[Array, ""]]
    simulated: Bool[Array, ""]
    source: dict[str, Bool[Array, ""]]
    rows: Float[Array, ""]
    columns: Float[Array, ""]
    is_query: Bool[Array, " rows"]
    active: Bool[Array, " columns"]
    noise: Float[Array, ""]
    extrapolates: Bool[Array, ""]


def draw_plan(pool: RandomPool, shape: Shape) -> Plan:
    layout = pool.one_of(LAYOUTS)
    simulated = layout["design"] | layout["grid"]
    source = pool.one_of(
        {
            "function": 1.0,
            "node": 0.2 * ~simulated + 1.0 * layout["spectra"] + 10.0 * layout["lagged"],
            "total": 0.06 * ~simulated,
            "class": layout["clusters"] * jnp.where(shape.columns > 24, 1.0, 0.35),
        }
    )
    context = pool.select(
        (0.85, pool.uniform(0.5, 1.15) * shape.rows),
        (0.15 * (shape.rows <= 128), pool.log_uniform(2, 0.4 * shape.rows)),
    )
    columns = pool.select(
        (0.9, pool.uniform(1 if shape.columns <= 8 else shape.columns / 3, shape.columns * 1.1)),
        (0.1 * (shape.columns <= 16), pool.uniform(0.5, shape.columns / 3 + 1)),
    )
    columns = jnp.clip(jnp.round(columns), 1, shape.columns)
    # The noise's standard deviation, where the signal's is one.
    noise = pool.select(
        (jnp.where(simulated, 0.10, 0.30), pool.log_uniform(0.9, 4)),
        (0.42, pool.log_uniform(0.2, 1.0)),
        (jnp.where(simulated, 0.33, 0.22), pool.log_uniform(0.03, 0.25)),
        (jnp.where(simulated, 0.15, 0.06), pool.log_uniform(1e-4, 0.03)),
    )
    noise = jnp.where(source["total"], pool.log_uniform(1e-4, 0.3), noise)
    return Plan(
        layout=layout,
        simulated=simulated,
        source=source,
        rows=shape.queries + jnp.clip(jnp.round(context), 2, shape.rows),
        columns=columns,
        is_query=jnp.arange(shape.queries + shape.rows) < shape.queries,
        active=jnp.arange(shape.columns) < columns,
        noise=jnp.where(source["node"], 0.3 * noise, noise),
        extrapolates=pool.chance(jnp.where(layout["series"] | layout["panel"], 0.15, 0.04)),
    )


def draw_repeats(pool: RandomPool, plan: Plan, probability: float) -> Array:
    """For each row, the row whose values it takes: itself, unless this is one of the tables with repeats."""
    size = plan.is_query.shape
    share = pool.select((0.6, pool.log_uniform(0.02, 0.4)), (0.4, pool.uniform(0.3, 1.3)))
    share *= pool.chance(probability) & ~plan.extrapolates
    originals = plan.rows * jnp.minimum(pool.log_uniform(0.1, 3), 1)
    return jnp.where(
        pool.chance(share, size), pool.index(jnp.maximum(originals, 8), size) % size[0], jnp.arange(size[0])
    )
