"""The target: a signal, noise around it, and the scale on which the sum is recorded."""

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from tfmjax.prior.columns import Columns
from tfmjax.prior.curves import blend, to_uniform, unit
from tfmjax.prior.dice import Dice
from tfmjax.prior.latent import Latent
from tfmjax.prior.plan import Plan

FUNCTIONS = 3
MOST_RATINGS = 12


def draw_importance(dice: Dice, plan: Plan, latent: Latent) -> Float[Array, " columns"]:
    """How much each column matters. At least one does, and often many do not."""
    size = plan.active.shape
    relevant = dice.select((0.35, plan.columns), (0.65, dice.log_uniform(2, plan.columns + 2)))
    lot = jnp.where(plan.active, dice.uniform(size=size), jnp.inf) * jnp.where(latent.anchored, 0.4, 1)
    chosen = (lot < relevant / plan.columns) | (lot == lot.min())
    return chosen * jnp.exp(dice.uniform(0, 1.1) * dice.normal(size))


def draw_target(
    dice: Dice, plan: Plan, latent: Latent, columns: Columns, importance: Array, functions: Float[Array, "3 rows"]
) -> Float[Array, " rows"]:
    main, second, third = functions
    driver = columns.seen[:, dice.weighted_index(importance)]
    signal = _signal(dice, plan, latent, main, second, jnp.where(dice.chance(0.6), driver, third))
    total = (columns.seen * importance * ~columns.nominal).sum(1)
    signal = unit(jnp.where(plan.source["total"], total + 1e-4 * signal, signal))

    by_mean = dice.chance(0.3) * (0.2 + 0.3 * dice.normal()) * jnp.clip(signal, -2.5, 2.5)
    by_other = dice.chance(0.4) * dice.uniform(-0.8, 0.8) * jnp.clip(dice.select((1, driver), (1, third)), -2.5, 2.5)
    noise = _noise(dice, latent) * jnp.exp(by_mean + by_other)
    y = unit(signal + plan.noise * unit(noise))

    y = jnp.where(plan.source["total"], y, _record(dice, plan, y, blend(signal, third, dice.uniform())))
    y = jnp.where(plan.source["class"], latent.group, y)
    return jnp.where(dice.chance(0.1), -y, y)


def _signal(dice: Dice, plan: Plan, latent: Latent, main: Array, second: Array, gate: Array) -> Array:
    layout = plan.layout
    regime = jax.nn.sigmoid((gate - 0.6 * dice.normal()) * dice.log_uniform(2, 300))
    signal = dice.select(
        (0.36, main),
        (0.45, blend(main, second, dice.log_uniform(0.02, 0.5))),
        (0.08, (main + dice.uniform(0, 3)) * (0.5 * second + dice.uniform(0.5, 2))),
        (0.09, regime * main + (1 - regime) * (dice.uniform() * second + dice.normal())),
        (0.02, jnp.maximum(main, second)),
    )
    signal = unit(jnp.where(plan.source["node"], latent.node, signal))
    placed = layout["panel"] | layout["spatial"] | layout["series"] | (layout["clusters"] & dice.chance(0.5))
    share = placed * dice.select((0.6, dice.uniform(0.1, 0.95)), (0.4, dice.log_uniform(0.01, 0.3)))
    return blend(signal, latent.effect, share)


def _noise(dice: Dice, latent: Latent) -> Array:
    size = latent.node.shape
    normal = dice.normal(size)
    normal = blend(normal, dice.normal(size)[latent.noise_row], dice.uniform(0.6, 1))
    other = dice.normal(size)
    skew = dice.uniform(0.15, 0.8) * jnp.where(dice.chance(0.7), 1, -1)
    noise = dice.select(
        (0.50, normal),
        (0.25, normal * jnp.exp(dice.uniform(0.2, 0.9) * other)),
        (0.17, jnp.exp(skew * normal) / skew),
        (0.04, to_uniform(normal)),
        (0.04, normal + dice.uniform(2.5, 7) * (other > dice.uniform(0, 1.3))),
    )
    outlying = dice.chance(dice.chance(0.1) * dice.log_uniform(0.002, 0.04), size)
    return jnp.where(outlying, unit(noise) + dice.log_uniform(3, 25) * (other + dice.normal()), unit(noise))


def _record(dice: Dice, plan: Plan, y: Array, propensity: Array) -> Array:
    """Warp `y`, then censor, count, rate or round it. `propensity` drives the chance of a structural zero."""
    size = y.shape
    y = jnp.where(jnp.abs(y) < 4, y, jnp.sign(y) * (4 + jnp.log1p(jnp.maximum(jnp.abs(y) - 4, 0))))
    grown = jnp.exp(dice.log_uniform(0.25, 1.5) * y)
    bend = dice.log_uniform(0.7, 3) * (y + 0.7 * dice.normal())
    warped = dice.select(
        (jnp.where(plan.simulated, 1.2, 0.44), y),
        (0.39, grown),
        (0.06, jax.nn.sigmoid(bend)),
        (0.07, jax.nn.softplus(bend)),
        (0.03, grown - 1 / grown),
    )
    warped = unit(warped)

    # Limits are values that occur, so that they cut the table however skewed it is.
    few = warped[:4]
    floor = jnp.where(dice.chance(0.5), few[0], few.min())
    ceiling = jnp.where(dice.chance(0.3), few[1:].max(), warped[:16].max())
    happens = blend(propensity, dice.normal(size), dice.log_uniform(0.02, 0.9)) > dice.uniform(-1.3, 0.8)
    amount = dice.select(
        (0.83, warped),
        (0.06, jnp.maximum(warped, floor)),
        (0.035, jnp.minimum(warped, ceiling)),
        (0.025, jnp.clip(warped, jnp.minimum(floor, few[1]), jnp.maximum(ceiling, few[2]))),
        (jnp.where(plan.noise < 0.25, 0.06, 0.01), unit(jnp.clip(warped - few[3], 0, dice.log_uniform(0.15, 1.5)))),
        (0.05, happens * unit(grown) - ~happens * grown.mean() / (grown.std() + 1e-4)),
    )

    steps = (amount - amount.min()) * dice.log_uniform(3, 200)
    heap = jnp.where(dice.chance(dice.uniform(0.2, 0.9), size), dice.select((0.6, 5.0), (0.4, 10.0)), 1)
    # On the square-root scale a Poisson count has a standard deviation of one half.
    root = jnp.sqrt(dice.log_uniform(0.4, 60) * grown / grown.mean()) + 0.5 * dice.normal(size)
    count = jnp.floor(jnp.maximum(root, 0) ** 2 + 0.3) * (happens | dice.chance(0.75))
    coarse = jnp.where(plan.noise < 0.1, 0.3, jnp.where(plan.noise > 0.8, 1.5, 1))
    return dice.select(
        (jnp.where(plan.simulated, 0.9, 0.33), amount),
        (0.42 * coarse, jnp.round(steps)),
        (0.05 * coarse, jnp.round(steps / heap) * heap),
        (0.08 * coarse, count),
        (0.12 * coarse, _rating(dice, y)),
    )


def _rating(dice: Dice, y: Array) -> Array:
    """Two to twelve ordered levels, whose values are evenly or unevenly spaced."""
    cuts = jnp.floor(dice.select((0.1, 1.0), (0.9, dice.uniform(2, MOST_RATINGS))))
    cut = jnp.arange(MOST_RATINGS - 1)
    jitter = dice.uniform(0, 0.35) * dice.normal(cut.shape)
    edges = ((cut + 0.5 + jitter) / cuts - 0.5) * dice.uniform(2.5, 5.5) + 0.5 * dice.normal()
    gaps = jnp.exp(dice.chance(0.2) * 0.8 * dice.normal(cut.shape)) * (cut < cuts)
    return ((y[:, None] > edges) * gaps).sum(1)
