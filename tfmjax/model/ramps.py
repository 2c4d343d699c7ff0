"""A sum of ramps over the quantile levels. XLA fuses the plain sum; NumPy and the derivative use running sums."""

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from tfmjax.model.backend import in_numpy
from tfmjax.scores import LEVELS


@jax.custom_jvp
def _summed(
    start: Float[Array, "queries ramps"], steepness: Float[Array, "queries ramps"], height: Float[Array, " ramps"]
) -> Float[Array, "queries levels"]:
    """Each ramp rises from zero at level `start` to its `height`, which is taken as a constant."""
    levels = jnp.asarray(LEVELS, start.dtype)[None]

    def add(total: Array, ramp: tuple[Array, Array, Array]) -> tuple[Array, None]:
        return total + ramp[2] * jnp.clip((levels - ramp[0][:, None]) * ramp[1][:, None], 0, 1), None

    # Unrolled, the sum becomes one pass over the result. But a CPU would then repeat it in every part of a gradient.
    zeros = jnp.zeros((len(start), len(LEVELS)), start.dtype)
    return jax.lax.scan(add, zeros, (start.T, steepness.T, height), unroll=jax.default_backend() != "cpu")[0]


@_summed.defjvp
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
    return _summed(*primals), along_slopes(constant) + along_slopes(slope) * jnp.asarray(LEVELS, start.dtype)[None]


def _integrated(start: np.ndarray, steepness: np.ndarray, height: np.ndarray) -> np.ndarray:
    """The slope changes only at the ramps' ends, so the sum is a running sum of a running sum, exact in float64."""
    size, ramp = len(LEVELS) + 1, 1 / steepness.astype(float)
    ends, change = size * np.hstack([start, start + ramp]), np.hstack([height / ramp, -height / ramp]) / size
    cell = np.nan_to_num(ends).clip(0, size - 1).astype(int)
    late = np.minimum(ends - cell, 1) * change
    cell += (size + 1) * np.arange(len(start))[:, None]
    bends = np.bincount(
        np.hstack([cell, cell + 1]).ravel(), np.hstack([change - late, late]).ravel(), len(start) * (size + 1)
    )
    return bends.reshape(len(start), -1)[:, :-2].cumsum(1).cumsum(1).astype(start.dtype)


sum_of_ramps = in_numpy(_integrated)(_summed)
