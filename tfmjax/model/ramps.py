"""A sum of ramps over the quantile levels, with a derivative that never visits each pair of ramp and level."""

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from tfmjax.scores import LEVELS


@jax.custom_jvp
def sum_of_ramps(
    start: Float[Array, "queries ramps"], steepness: Float[Array, "queries ramps"], height: Float[Array, " ramps"]
) -> Float[Array, "queries levels"]:
    """Each ramp rises from zero at level `start` to its `height`, which is taken as a constant."""
    levels = jnp.asarray(LEVELS, start.dtype)[None]

    def add(total: Array, ramp: tuple[Array, Array, Array]) -> tuple[Array, None]:
        return total + ramp[2] * jnp.clip((levels - ramp[0][:, None]) * ramp[1][:, None], 0, 1), None

    # Unrolled, the sum becomes one pass over the result.
    zeros = jnp.zeros((len(start), len(LEVELS)), start.dtype)
    return jax.lax.scan(add, zeros, (start.T, steepness.T, height), unroll=True)[0]


@sum_of_ramps.defjvp
def _differentiate(primals: tuple[Array, Array, Array], tangents: tuple[Array, Array, Array]) -> tuple[Array, Array]:
    """A ramp's change is linear in the level along its slope, and zero off it, so running sums add them all up."""
    (start, steepness, height), (moved, steepened, _) = primals, tangents
    ends = jnp.stack([start, start + 1 / steepness])
    first, last = jnp.clip(jnp.floor(ends * (len(LEVELS) + 1)), 0, len(LEVELS)).astype(jnp.int32)
    queries = jnp.arange(len(start), dtype=jnp.int32)[:, None]

    def along_slopes(values: Array) -> Array:
        steps = jnp.zeros((len(start), len(LEVELS) + 1), values.dtype)
        return jnp.cumsum(steps.at[queries, first].add(values).at[queries, last].add(-values), axis=1)[:, :-1]

    constant, slope = -height[None] * (steepness * moved + start * steepened), height[None] * steepened
    return sum_of_ramps(*primals), along_slopes(constant) + along_slopes(slope) * jnp.asarray(LEVELS, start.dtype)[None]
