"""Random functions of a table's columns, from seven families."""

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from tfmjax.prior.columns import Columns
from tfmjax.prior.curves import ACTIVATIONS, activate, blend, sine, unit
from tfmjax.prior.dice import Dice
from tfmjax.prior.plan import MOST_LEVELS, Plan

WAVES = 128
WIDTH = 24
LAYERS = 3
TERMS = 8
TREES = 12
DEPTH = 6


def draw_function(dice: Dice, plan: Plan, columns: Columns, importance: Float[Array, " columns"]) -> Array:
    """One value for each row, of unit variance. The noisier the table, the likelier a simple function."""
    size = importance.shape
    effects = jnp.take_along_axis(dice.normal((MOST_LEVELS, *size)), columns.code, axis=0, mode="clip")
    inputs = jnp.where(columns.nominal, effects, columns.seen)
    weight = importance * jnp.exp(0.4 * dice.normal(size))
    weight *= jax.lax.rsqrt((weight**2).sum())
    # Far out in a skewed column, a periodic or high-degree function would be pure noise.
    tamed = inputs * jax.lax.rsqrt(jnp.sqrt(1 + (inputs / 3.5) ** 2))

    index = inputs @ (weight * (jnp.sign(dice.normal(size)) + 0.5 * dice.normal(size)))
    simple = jnp.where(plan.noise > 0.8, 2.0, 1.0)
    value = dice.select(
        (0.06 * simple, index),
        (0.07, activate(dice.log_uniform(0.4, 1.6) * index + 0.7 * dice.normal(), dice.index(ACTIVATIONS))),
        (0.16 * simple, _additive(dice, tamed, weight)),
        (0.16, _interactions(dice, tamed, weight)),
        (0.18, _smooth(dice, tamed, weight)),
        (0.17, _network(dice, tamed, weight)),
        (0.17, _trees(dice, tamed, weight)),
    )
    # Most observed relations are a linear trend with something on top.
    has_trend = dice.chance(jnp.where(plan.simulated, 0.25, 0.45 * simple))
    return unit(blend(unit(value), unit(index), has_trend * dice.uniform(0.1, 0.97) ** 0.6))


def _additive(dice: Dice, inputs: Array, weight: Array) -> Array:
    size = weight.shape
    bent = activate(
        dice.log_uniform(0.5, 2.2, size) * (inputs - 0.7 * dice.normal(size)), dice.index(ACTIVATIONS, size)
    )
    ripple = sine(dice.log_uniform(1, 7, size) * inputs + dice.uniform(0, 6.3, size))
    curves = (
        dice.normal(size) * bent
        + dice.uniform(0, 0.8) * dice.normal(size) * inputs
        + dice.log_uniform(0.01, 0.6) * dice.normal(size) * ripple
    )
    return (curves * weight).sum(1)


def _interactions(dice: Dice, inputs: Array, weight: Array) -> Array:
    """A sum of products and ratios of one to three columns, some of them passed through a nonlinearity."""
    size = (3, TERMS)
    picked = inputs[:, dice.weighted_index(weight, size)]
    positive = jnp.sqrt((0.5 * picked + 1) ** 2 + 0.1)
    factors = dice.select(
        (0.5, picked + dice.uniform(0, 2) * dice.normal(size)),
        (0.2, positive),
        (0.1, 1 / positive),
        (0.1, 1.0 * (picked > 0.7 * dice.normal(size))),
        (0.1, sine(dice.uniform(0.8, 2.2, size) * picked + dice.uniform(0, 6.3, size))),
        size=size,
    )
    used = dice.chance(jnp.array([[1.0], [0.75], [0.25]]), size)
    terms = unit(jnp.where(used, factors, 1).prod(1))
    terms = activate(terms, dice.index(ACTIVATIONS, (TERMS,)) * dice.chance(0.25, (TERMS,)))
    return (terms * dice.normal((TERMS,)) * (jnp.arange(TERMS) < dice.uniform(0.5, TERMS))).sum(1)


def _smooth(dice: Dice, inputs: Array, weight: Array) -> Array:
    """A Gaussian process by random waves. Spreading their frequencies roughens it, as in the Matern family."""
    size = (len(weight), WAVES)
    frequency = dice.normal(size) * weight[:, None]
    # Waves that each see few columns give a sum of low-order interactions.
    kept = jnp.minimum(dice.log_uniform(0.15, 3), 1)
    frequency *= dice.chance(kept, size) * kept**-0.5
    frequency *= dice.log_uniform(0.5, 2.8) * jnp.exp(dice.uniform(0, 0.9) * dice.normal((WAVES,)))
    return (sine(inputs @ frequency + dice.uniform(0, 6.3, (WAVES,))) * dice.normal((WAVES,))).sum(1)


def _network(dice: Dice, inputs: Array, weight: Array) -> Array:
    size = (len(weight), WIDTH)
    first = dice.normal(size) * jnp.exp(dice.uniform(0, 1.2) * dice.normal(size)) * weight[:, None]
    hidden = inputs @ (first * jax.lax.rsqrt((first**2).sum(0)))
    alive = jnp.arange(WIDTH) < dice.log_uniform(2, WIDTH)
    gain, depth = dice.log_uniform(0.5, 2), 1 + dice.index(LAYERS)
    kinds = 1 + jnp.where(
        dice.chance(0.3), dice.index(ACTIVATIONS - 1, (LAYERS, WIDTH)), dice.index(ACTIVATIONS - 2, (LAYERS, 1))
    )

    def layer(hidden: Array, drawn: tuple[Array, ...]) -> tuple[Array, None]:
        number, matrix, bias, kind = drawn
        mixed = unit((activate(gain * hidden + 0.6 * bias, kind) * alive) @ matrix)
        return jnp.where(number < depth, mixed, hidden), None

    layers = (jnp.arange(LAYERS), dice.normal((LAYERS, WIDTH, WIDTH)), dice.normal((LAYERS, WIDTH)), kinds)
    return jax.lax.scan(layer, hidden, layers)[0][:, 0]


def _trees(dice: Dice, inputs: Array, weight: Array) -> Array:
    """Every node on a row's path adds a step, and in some ensembles a slope, so near leaves have near values."""
    size = (DEPTH, TREES, 2 ** (DEPTH - 1))
    column = dice.weighted_index(weight, size)
    # Just off a value that occurs, so that either side of a binary column can be split off.
    threshold = inputs[dice.index(len(inputs), size), column] * 0.85 + 0.02 * dice.normal(size)
    oblivious = dice.chance(0.3)
    column, threshold = (jnp.where(oblivious, split[..., :1], split) for split in (column, threshold))
    level = jnp.arange(DEPTH)[:, None, None]
    scale = dice.uniform(0.6, 1.15) ** level * (level < dice.uniform(1, DEPTH + 1))
    scale *= dice.chance(jnp.where(level == 0, 1, dice.uniform(0.5, 1.3)), size)
    slope = dice.chance(0.35) * dice.normal(size)
    nodes = jnp.stack([column, threshold, scale * dice.normal(size), scale * slope], axis=-1)

    def descend(node: Array, nodes: Array) -> tuple[Array, Array]:
        column, threshold, step, slope = jnp.moveaxis(nodes[jnp.arange(TREES), node], -1, 0)
        excess = jnp.take_along_axis(inputs, column.astype(jnp.int32), axis=1, mode="clip") - threshold
        return 2 * node + (excess > 0), step * jnp.sign(excess) + slope * excess

    added = jax.lax.scan(descend, jnp.zeros((len(inputs), TREES), jnp.int32), nodes)[1]
    tree = jnp.arange(TREES)
    return (added * (tree < dice.log_uniform(0.6, 2 * TREES)) * dice.uniform(0.7, 1) ** tree).sum((0, 2))
