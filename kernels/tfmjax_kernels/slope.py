"""The pinball loss is `slope * (y - q)`, and the slope depends on the sign of `y - q` alone."""

import jax.numpy as jnp
from jaxtyping import Array


def pinball_slope(error: Array, levels: Array) -> Array:
    """The derivative with respect to `error`, which may be just its sign. A tie takes the mean of both sides."""
    return jnp.where(error > 0, levels, jnp.where(error < 0, levels - 1, levels - 0.5))


def error_gradient(error: Array, cotangent: Array, levels: Array, weights: Array) -> Array:
    """The cotangent `[rows, scores]` of the losses, pulled back to `error`, which may be just its sign."""
    # A sum of outer products fuses with the rest; a matrix product would be written to memory first.
    weight = sum(cotangent[:, score, None] * weights[None, score] for score in range(len(weights)))
    return weight * pinball_slope(error, levels[None])
