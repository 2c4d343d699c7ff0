"""The definition of the operation, written for reading. Every other back end is tested against it."""

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float


def weighted_pinball(
    quantiles: Float[Array, "rows levels"],
    y: Float[Array, " rows"],
    levels: Float[Array, " levels"],
    weights: Float[Array, "scores levels"],
) -> Float[Array, "rows scores"]:
    masked = jnp.isnan(y)[:, None]
    error = jnp.where(masked, 0, y[:, None] - quantiles.astype(y.dtype))
    loss = jnp.maximum(levels[None] * error, (levels[None] - 1) * error)
    return jnp.where(masked, jnp.nan, jnp.matmul(loss, weights.T, precision=jax.lax.Precision.HIGHEST))
