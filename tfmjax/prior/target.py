"""The target: a signal, noise around it, and the scale on which the sum is recorded."""

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from tfmjax.prior.columns import Columns
from tfmjax.prior.curves import blend, to_uniform, unit
from tfmjax.prior.latent import Latent
from tfmjax.prior.plan import Plan
from tfmjax.prior.random_pool import RandomPool

FUNCTIONS = 3
MOST_RATINGS = 12


def draw_importance(pool: RandomPool, plan: Plan, latent: Latent) -> Float[Array, " columns"]:
    """How much each column matters. At least one does, and often many do not."""
    size = plan.active.shape
    relevant = pool.select((0.35, plan.columns), (0.65, pool.log_uniform(2, plan.columns + 2)))
    lot = jnp.where(plan.active, pool.uniform(size=size), jnp.inf) * jnp.where(latent.anchored, 0.4, 1)
    chosen = (lot < relevant / plan.columns) | (lot == lot.min())
    return chosen * jnp.exp(pool.uniform(0, 1.1) * pool.normal(size))


def draw_target(
    pool: RandomPool, plan: Plan, latent: Latent, columns: Columns, importance: Array, functions: Float[Array, "3 rows"]
) -> Float[Array, " rows"]:
    main, second, third = functions
    driver = columns.seen[:, pool.weighted_index(importance)]
    signal = _signal(pool, plan, latent, main, second, jnp.where(pool.chance(0.6), driver, third))
    total = (columns.seen * importance * ~columns.nominal).sum(1)
    signal = unit(jnp.where(plan.source["total"], total + 1e-4 * signal, signal))

    by_mean = pool.chance(0.3) * (0.2 + 0.3 * pool.normal()) * jnp.clip(signal, -2.5, 2.5)
    by_other = pool.chance(0.4) * pool.uniform(-0.8, 0.8) * jnp.clip(pool.select((1, driver), (1, third)), -2.5, 2.5)
    noise = _noise(pool, latent) * jnp.exp(by_mean + by_other)
    y = unit(signal + plan.noise * unit(noise))

    y = jnp.where(plan.source["total"], y, _record(pool, plan, y, blend(signal, third, pool.uniform())))
    y = jnp.where(pool.chance(0.07), _claims(pool, signal, third), y)
    y = jnp.where(plan.source["class"], latent.group, y)
    return jnp.where(pool.chance(0.1), -y, y)


def _signal(pool: RandomPool, plan: Plan, latent: Latent, main: Array, second: Array, gate: Array) -> Array:
    layout = plan.layout
    regime = jax.nn.sigmoid((gate - 0.6 * pool.normal()) * pool.log_uniform(2, 300))
    signal = pool.select(
        (0.36, main),
        (0.45, blend(main, second, pool.log_uniform(0.02, 0.5))),
        (0.08, (main + pool.uniform(0, 3)) * (0.5 * second + pool.uniform(0.5, 2))),
        (0.09, regime * main + (1 - regime) * (pool.uniform() * second + pool.normal())),
        (0.02, jnp.maximum(main, second)),
    )
    signal = unit(jnp.where(plan.source["node"], latent.node, signal))
    placed = layout["panel"] | layout["spatial"] | layout["series"] | (layout["clusters"] & pool.chance(0.5))
    share = placed * pool.select((0.6, pool.uniform(0.1, 0.95)), (0.4, pool.log_uniform(0.01, 0.3)))
    return blend(signal, latent.effect, share)


def _noise(pool: RandomPool, latent: Latent) -> Array:
    size = latent.node.shape
    normal = pool.normal(size)
    normal = blend(normal, pool.normal(size)[latent.noise_row], pool.uniform(0.6, 1))
    other = pool.normal(size)
    skew = pool.uniform(0.15, 0.8) * jnp.where(pool.chance(0.7), 1, -1)
    noise = pool.select(
        (0.50, normal),
        (0.25, normal * jnp.exp(pool.uniform(0.2, 0.9) * other)),
        (0.17, jnp.exp(skew * normal) / skew),
        (0.04, to_uniform(normal)),
        (0.04, normal + pool.uniform(2.5, 7) * (other > pool.uniform(0, 1.3))),
    )
    outlying = pool.chance(pool.chance(0.1) * pool.log_uniform(0.002, 0.04), size)
    return jnp.where(outlying, unit(noise) + pool.log_uniform(3, 25) * (other + pool.normal()), unit(noise))


def _record(pool: RandomPool, plan: Plan, y: Array, propensity: Array) -> Array:
    """Warp `y`, then censor, count, rate or round it. `propensity` drives the chance of a structural zero."""
    size = y.shape
    y = jnp.where(jnp.abs(y) < 4, y, jnp.sign(y) * (4 + jnp.log1p(jnp.maximum(jnp.abs(y) - 4, 0))))
    grown = jnp.exp(pool.log_uniform(0.25, 1.5) * y)
    bend = pool.log_uniform(0.7, 3) * (y + 0.7 * pool.normal())
    warped = pool.select(
        (jnp.where(plan.simulated, 1.2, 0.44), y),
        (0.39, grown),
        (0.06, jax.nn.sigmoid(bend)),
        (0.07, jax.nn.softplus(bend)),
        (0.03, grown - 1 / grown),
    )
    # Some rows get a surcharge after the warp: a long tail, but one with an end.
    surcharged = pool.chance(pool.chance(0.06) * pool.log_uniform(0.02, 0.2), size)
    warped = unit(unit(warped) + surcharged * pool.log_uniform(0.7, 3) * pool.uniform(0.3, 1, size))

    # Limits are values that occur, so that they cut the table however skewed it is.
    few = warped[:4]
    floor = jnp.where(pool.chance(0.5), few[0], few.min())
    ceiling = jnp.where(pool.chance(0.3), few[1:].max(), warped[:16].max())
    happens = blend(propensity, pool.normal(size), pool.log_uniform(0.02, 0.9)) > pool.uniform(-1.3, 0.8)
    amount = pool.select(
        (0.83, warped),
        (0.06, jnp.maximum(warped, floor)),
        (0.035, jnp.minimum(warped, ceiling)),
        (0.025, jnp.clip(warped, jnp.minimum(floor, few[1]), jnp.maximum(ceiling, few[2]))),
        (jnp.where(plan.noise < 0.25, 0.06, 0.01), unit(jnp.clip(warped - few[3], 0, pool.log_uniform(0.15, 1.5)))),
        (0.05, happens * unit(grown) - ~happens * grown.mean() / (grown.std() + 1e-4)),
    )

    steps = (amount - amount.min()) * pool.log_uniform(3, 200)
    heap = jnp.where(pool.chance(pool.uniform(0.2, 0.9), size), pool.select((0.6, 5.0), (0.4, 10.0)), 1)
    # On the square-root scale a Poisson count has a standard deviation of one half.
    root = jnp.sqrt(pool.log_uniform(0.4, 60) * grown / grown.mean()) + 0.5 * pool.normal(size)
    count = jnp.floor(jnp.maximum(root, 0) ** 2 + 0.3) * (happens | pool.chance(0.75))
    coarse = jnp.where(plan.noise < 0.1, 0.3, jnp.where(plan.noise > 0.8, 1.5, 1))
    return pool.select(
        (jnp.where(plan.simulated, 0.9, 0.33), amount),
        (0.42 * coarse, jnp.round(steps)),
        (0.05 * coarse, jnp.round(steps / heap) * heap),
        (0.08 * coarse, count),
        (0.12 * coarse, _rating(pool, y)),
    )


def _claims(pool: RandomPool, signal: Array, other: Array) -> Array:
    """Zero, but for an event that may be rare and hard to foresee. Amounts are all alike, or span magnitudes."""
    size = signal.shape
    risk = blend(signal, pool.normal(size), jnp.minimum(pool.log_uniform(0.1, 4), 1))
    happens = risk > pool.select((0.5, pool.uniform(1.2, 2.5)), (0.5, pool.uniform(-1.3, 1.2)))
    severity = blend(blend(signal, other, pool.uniform()), pool.normal(size), pool.uniform(0.3, 1))
    return happens * jnp.exp(
        pool.select((0.1, 0.0), (0.3, pool.log_uniform(0.02, 0.5)), (0.6, pool.uniform(0.5, 2.2))) * severity
    )


def _rating(pool: RandomPool, y: Array) -> Array:
    """Two to twelve ordered levels, whose values are evenly or unevenly spaced."""
    cuts = jnp.floor(pool.select((0.1, 1.0), (0.9, pool.uniform(2, MOST_RATINGS))))
    cut = jnp.arange(MOST_RATINGS - 1)
    jitter = pool.uniform(0, 0.35) * pool.normal(cut.shape)
    edges = ((cut + 0.5 + jitter) / cuts - 0.5) * pool.uniform(2.5, 5.5) + 0.5 * pool.normal()
    gaps = jnp.exp(pool.chance(0.2) * 0.8 * pool.normal(cut.shape)) * (cut < cuts)
    return ((y[:, None] > edges) * gaps).sum(1)
