"""Time and space: where each row lies, and random fields that are rough at many scales."""

from typing import NamedTuple

import jax.numpy as jnp
from jaxtyping import Array, Bool, Float

from tfmjax.prior.curves import cosine, sine, unit
from tfmjax.prior.plan import Plan
from tfmjax.prior.random_pool import RandomPool

WAVES = 96
HARMONICS = 4
TOWNS = 32


class Places(NamedTuple):
    """`values` are candidates for a table's first three columns: time, hour and weekday, or two coordinates."""

    values: Float[Array, "rows 3"]
    shown: Bool[Array, " 3"]
    east: Float[Array, " rows"]
    north: Float[Array, " rows"]
    cycles: Float[Array, ""]


def draw_places(pool: RandomPool, plan: Plan, group: Array) -> Places:
    layout, rows = plan.layout, len(group)
    time = pool.uniform(size=(rows,))
    time = jnp.where(plan.extrapolates & plan.is_query, 1 + time * pool.log_uniform(0.05, 0.8), time)
    periods = jnp.floor(pool.log_uniform(3, 120))
    time = jnp.where(layout["panel"] & pool.chance(0.8), jnp.floor(time * periods) / periods, time)

    town = (TOWNS * pool.uniform(size=(rows,)) ** pool.uniform(1, 4)).astype(jnp.int32)
    towns = jnp.column_stack([pool.uniform(size=(TOWNS, 2)), pool.log_uniform(0.01, 0.2, (TOWNS,))])[town]
    settled = towns[:, :2] + towns[:, 2:] * pool.normal((rows, 2))
    in_town = pool.chance(layout["spatial"] * ~plan.extrapolates * pool.uniform(0, 2), (rows,))
    east = jnp.where(in_town, settled[:, 0], time)
    north = layout["spatial"] * jnp.where(in_town, settled[:, 1], pool.uniform(size=(rows,)))

    cycles = pool.log_uniform(2, 200)
    hours = pool.select((0.5, 24.0), (0.35, 12.0), (0.15, 4.0))
    hour = jnp.floor(time * cycles % 1 * hours)
    weekday = jnp.floor(time * cycles) % 7
    seasonal = layout["series"] & (pool.chance(0.7) | (cycles > 20))
    shown = jnp.stack(
        [
            layout["spatial"] | layout["panel"] | layout["series"] | plan.extrapolates,
            layout["spatial"] | seasonal,
            seasonal & (cycles > 10),
        ]
    )
    values = jnp.column_stack([east, jnp.where(layout["spatial"], north, hour), weekday])
    return Places(values, shown, east, north, cycles)


def draw_fields(pool: RandomPool, plan: Plan, places: Places, group: Array, count: int) -> tuple[Array, Array]:
    """`count` fields for the features and one for the target, as sums of waves with a power-law spectrum."""
    layout, size = plan.layout, (WAVES,)
    highest = pool.log_uniform(15, 400) * jnp.where(layout["panel"], 0.3, jnp.where(layout["spatial"], 0.6, 2))
    frequency = pool.log_uniform(1, highest, size)
    amplitude = frequency ** -(pool.uniform(0.15, 1.1) * jnp.where(layout["lagged"], 0.5, 1))

    harmonic = jnp.arange(WAVES) + 1.0
    seasonal = (harmonic <= HARMONICS) & (layout["series"] | layout["lagged"]) & pool.chance(0.7)
    frequency = jnp.where(seasonal, 2 * jnp.pi * places.cycles * harmonic, frequency)
    amplitude = jnp.where(seasonal, pool.log_uniform(1, 12) / harmonic, amplitude)

    angle = layout["spatial"] * pool.uniform(0, jnp.pi, size)
    weekend = places.shown[2] & (places.values[:, 2] >= 5)
    own_to_entity = pool.chance(layout["panel"] * pool.uniform(0, 1.2), size)
    phase = (
        jnp.outer(places.east, frequency * cosine(angle))
        + jnp.outer(places.north, frequency * sine(angle))
        + jnp.outer(weekend, seasonal * pool.uniform(0, 1.5) * pool.normal(size))
        + jnp.outer(group, own_to_entity * pool.uniform(0, 2 * jnp.pi, size))
    )

    # In a lagged table every column is one series, shifted. The causal graph's unshown node is its next value.
    columns = len(plan.active)
    lag = ((jnp.arange(count + 1) + 1) % (columns + 1)) * pool.log_uniform(0.5, 6) / highest
    shift = jnp.outer(frequency, lag) + pool.uniform(0, 2 * jnp.pi, (WAVES, 1))
    lagged = jnp.concatenate([cosine(shift), sine(shift)])
    weights = jnp.where(layout["lagged"], lagged, pool.normal(lagged.shape)) * jnp.tile(amplitude, 2)[:, None]
    fields = unit(jnp.concatenate([cosine(phase), sine(phase)], axis=1) @ weights)
    return fields[:, :-1], fields[:, -1]
