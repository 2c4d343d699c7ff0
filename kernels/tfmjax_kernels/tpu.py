"""The Pallas TPU kernel.

A block holds whole rows. The TPU's tiled memory layout already rounds 999 lanes up to 1024, so nothing is padded here.
"""

import jax
import jax.numpy as jnp
from jax import Ref
from jax.experimental import pallas as pl
from jax.experimental.pallas import tpu as pltpu
from jaxtyping import Array, Float, Int

from tfmjax_kernels.slope import error_gradient, pinball_slope

# 1 MB of quantiles: with double buffering and temporaries, well inside the default 16 MB of vector memory.
ROWS_PER_BLOCK = 256


def loss_and_signs(
    quantiles: Float[Array, "rows levels"],
    y: Float[Array, " rows"],
    levels: Float[Array, " levels"],
    weights: Float[Array, "scores levels"],
    *,
    keep_signs: bool,
    interpret: bool,
) -> tuple[Array, ...]:
    """The loss `[rows, scores]` and, if asked for, the signs of `y - quantiles` as int8."""
    rows, count = quantiles.shape
    scores = len(weights)
    block = min(rows, ROWS_PER_BLOCK)

    def weighted_pinball(
        quantiles_ref: Ref, y_ref: Ref, levels_ref: Ref, weights_ref: Ref, loss_ref: Ref, signs_ref: Ref | None = None
    ) -> None:
        error = y_ref[...] - quantiles_ref[...].astype(jnp.float32)
        loss = error * pinball_slope(error, levels_ref[...])
        for score in range(scores):
            loss_ref[:, pl.ds(score, 1)] = jnp.sum(loss * weights_ref[pl.ds(score, 1), :], axis=1, keepdims=True)
        if signs_ref is not None:
            signs_ref[...] = ((error > 0).astype(jnp.int32) - (error < 0).astype(jnp.int32)).astype(jnp.int8)

    def by_rows(width: int) -> pl.BlockSpec:
        return pl.BlockSpec((block, width), lambda step: (step, jnp.int32(0)))

    def whole(height: int) -> pl.BlockSpec:
        return pl.BlockSpec((height, count), lambda _: (jnp.int32(0), jnp.int32(0)))

    outputs = [jax.ShapeDtypeStruct((rows, scores), jnp.float32)]
    if keep_signs:
        outputs.append(jax.ShapeDtypeStruct((rows, count), jnp.int8))
    kernel = pl.pallas_call(
        weighted_pinball,
        out_shape=tuple(outputs),
        grid=(pl.cdiv(rows, block),),
        in_specs=[by_rows(count), by_rows(1), whole(1), whole(scores)],
        out_specs=tuple(by_rows(output.shape[1]) for output in outputs),
        compiler_params=pltpu.CompilerParams(dimension_semantics=("parallel",)),
        interpret=interpret,
    )
    return kernel(quantiles, y[:, None], levels[None], weights)


def gradient(
    signs: Int[Array, "rows levels"],
    cotangent: Float[Array, "rows scores"],
    levels: Float[Array, " levels"],
    weights: Float[Array, "scores levels"],
    *,
    dtype: jnp.dtype,
    interpret: bool,
) -> Float[Array, "rows levels"]:
    """The gradient by the quantiles, in plain XLA, which can fuse it into whatever consumes it."""
    del interpret
    return (-error_gradient(signs, cotangent, levels, weights)).astype(dtype)
