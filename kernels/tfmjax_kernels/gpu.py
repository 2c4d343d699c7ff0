"""The Mosaic GPU kernel, for Hopper and later.

A row of 999 floats is not 16-byte aligned, which rules out TMA and vector loads, and padding it in device memory
would cost a whole copy. So the 128 threads of a block read a row straight into registers, in coalesced windows of
128 levels. The last window ends at the row's end, and so overlaps the one before it.
"""

from collections.abc import Callable

import jax
import jax.numpy as jnp
import numpy as np
from jax import Ref
from jax.experimental import pallas as pl
from jax.experimental.pallas import mosaic_gpu as plgpu
from jaxtyping import Array, Float, Int

from tfmjax_kernels.slope import pinball_slope

THREADS = 128
ROWS_PER_BLOCK = 4
# Each thread keeps two bits for each of its windows in one int32.
MAX_LEVELS = 16 * THREADS


def loss_and_signs(
    quantiles: Float[Array, "rows levels"],
    y: Float[Array, " rows"],
    levels: Float[Array, " levels"],
    weights: Float[Array, "scores levels"],
    *,
    keep_signs: bool,
    interpret: bool,
) -> tuple[Array, ...]:
    """The loss `[rows, scores]` and, if asked for, the packed signs of `y - quantiles`, `[rows, THREADS]`."""
    rows, count = quantiles.shape
    if not THREADS <= count <= MAX_LEVELS:
        raise ValueError(f"The GPU kernel takes {THREADS} to {MAX_LEVELS} levels, got {count}. Use backend='xla'.")
    starts = [min(start, count - THREADS) for start in range(0, count, THREADS)]
    windows = [pl.ds(start, THREADS) for start in starts]
    scores = len(weights)

    def score_block(
        block: Array,
        quantiles_ref: Ref,
        y_ref: Ref,
        levels_ref: Ref,
        weights_ref: Ref,
        loss_ref: Ref,
        signs_ref: Ref | None = None,
    ) -> None:
        window_levels = [levels_ref[window] for window in windows]
        window_weights = [[weights_ref[score, index] for index in range(len(windows))] for score in range(scores)]

        @pl.loop(jnp.int32(0), jnp.int32(ROWS_PER_BLOCK))
        def _(step: Array) -> None:
            # A block that runs past the end scores the last row again, and stores the same values.
            row = jnp.minimum(block * ROWS_PER_BLOCK + step, rows - 1)
            target = y_ref[row]
            errors = [target - quantiles_ref[row, window].astype(jnp.float32) for window in windows]
            losses = [error * pinball_slope(error, level) for error, level in zip(errors, window_levels, strict=True)]
            if signs_ref is not None:
                signs_ref[row] = _pack_signs(errors)
            for score in range(scores):
                terms = (loss * weight for loss, weight in zip(losses, window_weights[score], strict=True))
                loss_ref[row, score] = jnp.sum(sum(terms))

    outputs = [jax.ShapeDtypeStruct((rows, scores), jnp.float32)]
    if keep_signs:
        outputs.append(jax.ShapeDtypeStruct((rows, THREADS), jnp.int32))
    kernel = _launch(score_block, tuple(outputs), pl.cdiv(rows, ROWS_PER_BLOCK), interpret)
    return kernel(quantiles, y, levels, _weights_by_window(weights))


def unpack_signs(packed: Int[Array, "rows threads"], count: int) -> Int[Array, "rows levels"]:
    shifts = 2 * np.arange(pl.cdiv(count, THREADS), dtype=np.int32)
    signs = ((packed[:, None] >> shifts[None, :, None]) & 3).reshape(len(packed), -1) - 1
    in_whole_window = np.arange(count) < count - count % THREADS
    return jnp.where(in_whole_window[None], signs[:, :count], signs[:, -count:])


def _launch(body: Callable, outputs: tuple[jax.ShapeDtypeStruct, ...], blocks: int, interpret: bool) -> Callable:
    if interpret:
        # `plgpu.kernel(interpret=True)` leaves the grid's axis name unbound, so the same body gets a plain grid.
        return pl.pallas_call(lambda *refs: body(pl.program_id(0), *refs), outputs, grid=(blocks,), interpret=True)

    def weighted_pinball(*refs: Ref) -> None:
        body(jax.lax.axis_index("block"), *refs)

    params = plgpu.CompilerParams(lowering_semantics=plgpu.LoweringSemantics.Lane)
    return plgpu.kernel(
        weighted_pinball, out_type=outputs, grid=(blocks,), grid_names=("block",), compiler_params=params
    )


def _pack_signs(errors: list[Array]) -> Array:
    codes = [(error > 0).astype(jnp.int32) + (error >= 0).astype(jnp.int32) for error in errors]
    return sum((code * 4**window for window, code in enumerate(codes[1:], 1)), codes[0])


def _weights_by_window(weights: Float[Array, "scores levels"]) -> Float[Array, "scores windows threads"]:
    """Zeros stand where the last window repeats levels of the one before."""
    scores, count = weights.shape
    whole = count - count % THREADS
    last = jnp.pad(weights[:, whole:], ((0, 0), (-count % THREADS, 0)))
    return jnp.concatenate([weights[:, :whole], last], axis=1).reshape(scores, -1, THREADS)
