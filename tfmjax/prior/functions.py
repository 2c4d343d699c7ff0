"""Random functions of a table's columns, from seven families."""

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from tfmjax.prior.columns import Columns
from tfmjax.prior.curves import ACTIVATIONS, activate, blend, sine, unit
from tfmjax.prior.plan import MOST_LEVELS, Plan
from tfmjax.prior.random_pool import RandomPool

WAVES = 128
WIDTH = 24
LAYERS = 3
TERMS = 8
TREES = 12
DEPTH = 6


def draw_function(pool: RandomPool, plan: Plan, columns: Columns, importance: Float[Array, " columns"]) -> Array:
    """One value for each row, of unit variance. The noisier the table, the likelier a simple function."""
    size = importance.shape
    effects = jnp.take_along_axis(pool.normal((MOST_LEVELS, *size)), columns.code, axis=0, mode="clip")
    inputs = jnp.where(columns.nominal, effects, columns.seen)
    weight = importance * jnp.exp(0.4 * pool.normal(size))
    weight *= jax.lax.rsqrt((weight**2).sum())
    # Far out in a skewed column, a periodic or high-degree function would be pure noise.
    tamed = inputs * jax.lax.rsqrt(jnp.sqrt(1 + (inputs / 3.5) ** 2))

    index = inputs @ (weight * (jnp.sign(pool.normal(size)) + 0.5 * pool.normal(size)))
    simple = jnp.where(plan.noise > 0.8, 2.0, 1.0)
    value = pool.select(
        (0.06 * simple, index),
        (0.07, activate(pool.log_uniform(0.4, 1.6) * index + 0.7 * pool.normal(), pool.index(ACTIVATIONS))),
        (0.16 * simple, _additive(pool, tamed, weight)),
        (0.16, _interactions(pool, tamed, weight)),
        (0.18, _smooth(pool, tamed, weight)),
        (0.17, _network(pool, tamed, weight)),
        (0.17, _trees(pool, tamed, weight)),
    )
    # Most observed relations are a linear trend with something on top.
    has_trend = pool.chance(jnp.where(plan.simulated, 0.25, 0.45 * simple))
    return unit(blend(unit(value), unit(index), has_trend * pool.uniform(0.1, 0.97) ** 0.6))


def _additive(pool: RandomPool, inputs: Array, weight: Array) -> Array:
    size = weight.shape
    bent = activate(
        pool.log_uniform(0.5, 2.2, size) * (inputs - 0.7 * pool.normal(size)), pool.index(ACTIVATIONS, size)
    )
    ripple = sine(pool.log_uniform(1, 7, size) * inputs + pool.uniform(0, 6.3, size))
    curves = (
        pool.normal(size) * bent
        + pool.uniform(0, 0.8) * pool.normal(size) * inputs
        + pool.log_uniform(0.01, 0.6) * pool.normal(size) * ripple
    )
    return (curves * weight).sum(1)


def _interactions(pool: RandomPool, inputs: Array, weight: Array) -> Array:
    """A sum of products and ratios of one to three columns, some of them passed through a nonlinearity."""
    size = (3, TERMS)
    picked = inputs[:, pool.weighted_index(weight, size)]
    positive = jnp.sqrt((0.5 * picked + 1) ** 2 + 0.1)
    factors = pool.select(
        (0.5, picked + pool.uniform(0, 2) * pool.normal(size)),
        (0.2, positive),
        (0.1, 1 / positive),
        (0.1, 1.0 * (picked > 0.7 * pool.normal(size))),
        (0.1, sine(pool.uniform(0.8, 2.2, size) * picked + pool.uniform(0, 6.3, size))),
        size=size,
    )
    used = pool.chance(jnp.array([[1.0], [0.75], [0.25]]), size)
    terms = unit(jnp.where(used, factors, 1).prod(1))
    terms = activate(terms, pool.index(ACTIVATIONS, (TERMS,)) * pool.chance(0.25, (TERMS,)))
    return (terms * pool.normal((TERMS,)) * (jnp.arange(TERMS) < pool.uniform(0.5, TERMS))).sum(1)


def _smooth(pool: RandomPool, inputs: Array, weight: Array) -> Array:
    """A Gaussian process by random waves. Spreading their frequencies roughens it, as in the Matern family."""
    size = (len(weight), WAVES)
    frequency = pool.normal(size) * weight[:, None]
    # Waves that each see few columns give a sum of low-order interactions.
    kept = jnp.minimum(pool.log_uniform(0.15, 3), 1)
    frequency *= pool.chance(kept, size) * kept**-0.5
    frequency *= pool.log_uniform(0.5, 2.8) * jnp.exp(pool.uniform(0, 0.9) * pool.normal((WAVES,)))
    return (sine(inputs @ frequency + pool.uniform(0, 6.3, (WAVES,))) * pool.normal((WAVES,))).sum(1)


def _network(pool: RandomPool, inputs: Array, weight: Array) -> Array:
    size = (len(weight), WIDTH)
    first = pool.normal(size) * jnp.exp(pool.uniform(0, 1.2) * pool.normal(size)) * weight[:, None]
    hidden = inputs @ (first * jax.lax.rsqrt((first**2).sum(0)))
    alive = jnp.arange(WIDTH) < pool.log_uniform(2, WIDTH)
    gain, depth = pool.log_uniform(0.5, 2), 1 + pool.index(LAYERS)
    kinds = 1 + jnp.where(
        pool.chance(0.3), pool.index(ACTIVATIONS - 1, (LAYERS, WIDTH)), pool.index(ACTIVATIONS - 2, (LAYERS, 1))
    )

    def layer(hidden: Array, drawn: tuple[Array, ...]) -> tuple[Array, None]:
        number, matrix, bias, kind = drawn
        mixed = unit((activate(gain * hidden + 0.6 * bias, kind) * alive) @ matrix)
        return jnp.where(number < depth, mixed, hidden), None

    layers = (jnp.arange(LAYERS), pool.normal((LAYERS, WIDTH, WIDTH)), pool.normal((LAYERS, WIDTH)), kinds)
    return jax.lax.scan(layer, hidden, layers)[0][:, 0]


def _trees(pool: RandomPool, inputs: Array, weight: Array) -> Array:
    """Every node on a row's path adds a step, and in some ensembles a slope, so near leaves have near values."""
    size = (DEPTH, TREES, 2 ** (DEPTH - 1))
    column = pool.weighted_index(weight, size)
    # Just off a value that occurs, so that either side of a binary column can be split off.
    threshold = inputs[pool.index(len(inputs), size), column] * 0.85 + 0.02 * pool.normal(size)
    oblivious = pool.chance(0.3)
    column, threshold = (jnp.where(oblivious, split[..., :1], split) for split in (column, threshold))
    level = jnp.arange(DEPTH)[:, None, None]
    scale = pool.uniform(0.6, 1.15) ** level * (level < pool.uniform(1, DEPTH + 1))
    scale *= pool.chance(jnp.where(level == 0, 1, pool.uniform(0.5, 1.3)), size)
    slope = pool.chance(0.35) * pool.normal(size)
    nodes = jnp.stack([column, threshold, scale * pool.normal(size), scale * slope], axis=-1)

    def descend(node: Array, nodes: Array) -> tuple[Array, Array]:
        column, threshold, step, slope = jnp.moveaxis(nodes[jnp.arange(TREES), node], -1, 0)
        excess = jnp.take_along_axis(inputs, column.astype(jnp.int32), axis=1, mode="clip") - threshold
        return 2 * node + (excess > 0), step * jnp.sign(excess) + slope * excess

    added = jax.lax.scan(descend, jnp.zeros((len(inputs), TREES), jnp.int32), nodes)[1]
    tree = jnp.arange(TREES)
    return (added * (tree < pool.log_uniform(0.6, 2 * TREES)) * pool.uniform(0.7, 1) ** tree).sum((0, 2))
