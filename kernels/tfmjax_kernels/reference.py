"""The definition of the operation, written for reading."""

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float


def pinball(
    quantiles: Float[Array, "rows levels"], y: Float[Array, " rows"], levels: Float[Array, " levels"]
) -> Float[Array, "rows levels"]:
    error = y[:, None] - quantiles.astype(y.dtype)
    return jnp.maximum(levels[None] * error, (levels[None] - 1) * error)


def weighted_pinball(
    quantiles: Float[Array, "rows levels"],
    y: Float[Array, " rows"],
    levels: Float[Array, " levels"],
    weights: Float[Array, "scores levels"],
) -> Float[Array, "rows scores"]:
    return jnp.matmul(pinball(quantiles, y, levels), weights.T, precision=jax.lax.Precision.HIGHEST)
