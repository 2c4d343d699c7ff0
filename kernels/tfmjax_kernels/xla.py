"""The operation as elementwise expressions that XLA fuses, so that no array of losses is ever stored."""

import jax
import jax.numpy as jnp
from jax.custom_derivatives import SymbolicZero
from jaxtyping import Array, Float

from tfmjax_kernels import reference
from tfmjax_kernels.slope import pinball_slope


@jax.custom_jvp
def weighted_pinball(
    quantiles: Float[Array, "rows levels"],
    y: Float[Array, " rows"],
    levels: Float[Array, " levels"],
    weights: Float[Array, "scores levels"],
) -> Float[Array, "rows scores"]:
    # On a CPU, XLA stores any intermediate that feeds a select or two sums, and any that the gradient shares. This
    # form has none: it is why the sign is the opposite of the tangent's.
    excess = quantiles.astype(y.dtype) + (-y)[:, None]
    above, below = (1 - levels)[None], -levels[None]
    if len(weights) == 1:
        # One multiplication fewer for each quantile, which is a quarter of the time.
        return jnp.sum(jnp.maximum(excess * (above * weights), excess * (below * weights)), axis=1)[:, None]
    return jnp.sum(jnp.maximum(excess * above, excess * below)[:, None] * weights[None], axis=2)


def _tangent(primals: tuple[Array, ...], tangents: tuple[Array, ...]) -> tuple[Array, Array]:
    quantiles, y, levels, weights = primals
    d_quantiles, d_y, _, d_weights = tangents
    loss = weighted_pinball(*primals)
    d_error = jnp.zeros(quantiles.shape, y.dtype)
    if not isinstance(d_quantiles, SymbolicZero):
        d_error -= d_quantiles.astype(y.dtype)
    if not isinstance(d_y, SymbolicZero):
        d_error += d_y[:, None]
    d_pinball = pinball_slope(y[:, None] - quantiles.astype(y.dtype), levels[None]) * d_error
    # Transposed, one sum for each score stays elementwise, where a sum over a scores axis would not.
    d_loss = jnp.stack([jnp.sum(d_pinball * weight[None], axis=1) for weight in weights], axis=1)
    if not isinstance(d_weights, SymbolicZero):
        d_loss += reference.weighted_pinball(quantiles, y, levels, d_weights)
    return loss, d_loss


weighted_pinball.defjvp(_tangent, symbolic_zeros=True)
