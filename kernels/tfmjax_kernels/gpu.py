"""The Mosaic GPU kernels, for Hopper and later.

A row of 999 floats is not 16-byte aligned, which rules out TMA and vector loads, and padding it in device memory
would cost a whole copy. So the 128 threads of a block read a row straight into registers, in coalesced windows of
128 levels. The last window ends at the row's end, and so overlaps the one before it.
"""

from collections.abc import Callable, Sequence

import jax
import jax.numpy as jnp
from jax import Ref
from jax.experimental import pallas as pl
from jax.experimental.pallas import mosaic_gpu as plgpu
from jaxtyping import Array, Float, Int

from tfmjax_kernels.slope import pinball_slope

THREADS = 128
LOSS_ROWS = 2
# Eight rows of float32 are a whole number of 32-byte memory sectors, whatever their length.
GRADIENT_ROWS = 8
# Each thread keeps two bits for each of its windows in one integer.
MAX_LEVELS = 16 * THREADS
# The gradient is addressed as a flat array, in int32.
MAX_GRADIENT_SIZE = 2**31 - 1


def fits(rows: int, count: int) -> bool:
    """Whether both kernels take quantiles of this shape."""
    return THREADS <= count <= MAX_LEVELS and rows * count <= MAX_GRADIENT_SIZE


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
    windows = [pl.ds(min(start, count - THREADS), THREADS) for start in range(0, count, THREADS)]
    scores = len(weights)

    def pinball_loss(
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
        # A block that runs past the end scores the last row again, and stores the same values.
        block_rows = [jnp.minimum(block * LOSS_ROWS + step, rows - 1) for step in range(LOSS_ROWS)]
        # Every load is issued before the first sum makes the threads wait for each other.
        loaded = [(row, y_ref[row], [quantiles_ref[row, window] for window in windows]) for row in block_rows]
        for row, target, parts in loaded:
            errors = [target - part.astype(jnp.float32) for part in parts]
            losses = [error * pinball_slope(error, level) for error, level in zip(errors, window_levels, strict=True)]
            if signs_ref is not None:
                signs_ref[row] = _pack_signs(errors).astype(signs_ref.dtype)
            for score in range(scores):
                terms = (loss * weight for loss, weight in zip(losses, window_weights[score], strict=True))
                loss_ref[row, score] = jnp.sum(sum(terms))

    outputs = [jax.ShapeDtypeStruct((rows, scores), jnp.float32)]
    if keep_signs:
        outputs.append(jax.ShapeDtypeStruct((rows, THREADS), jnp.int16 if len(windows) <= 8 else jnp.int32))
    kernel = _launch(pinball_loss, outputs, pl.cdiv(rows, LOSS_ROWS), interpret)
    return kernel(quantiles, y, levels, _weights_by_window(weights))


def gradient(
    signs: Int[Array, "rows threads"],
    cotangent: Float[Array, "rows scores"],
    levels: Float[Array, " levels"],
    weights: Float[Array, "scores levels"],
    *,
    dtype: jnp.dtype,
    interpret: bool,
) -> Float[Array, "rows levels"]:
    """The gradient by the quantiles. A block gathers its rows in shared memory, so as to store whole sectors."""
    rows, (scores, count) = len(signs), weights.shape
    if rows * count > MAX_GRADIENT_SIZE:
        limit = MAX_GRADIENT_SIZE // count
        raise ValueError(f"The GPU kernel differentiates at most {limit} rows a device, got {rows}. Use backend='xla'.")
    height = min(rows, GRADIENT_ROWS)

    def pinball_gradient(
        block: Array, signs_ref: Ref, cotangent_ref: Ref, levels_ref: Ref, weights_ref: Ref, out_ref: Ref, stage: Ref
    ) -> None:
        first = jnp.minimum(block * height, rows - height)
        packed = [signs_ref[first + step].astype(jnp.int32) for step in range(height)]
        scales = [[cotangent_ref[first + step, score] for score in range(scores)] for step in range(height)]

        @_for_each_window(count)
        def _(index: Array, start: Array) -> None:
            level = levels_ref[pl.ds(start, THREADS)]
            window_weights = [weights_ref[score, pl.ds(start, THREADS)] for score in range(scores)]
            for step in range(height):
                sign = (jax.lax.shift_right_logical(packed[step], 2 * index) & 3) - 1
                weight = sum(scale * part for scale, part in zip(scales[step], window_weights, strict=True))
                stage[pl.ds(step * count + start, THREADS)] = (-weight * pinball_slope(sign, level)).astype(dtype)

        if not interpret:
            # Threads are about to read what other threads stored.
            plgpu.commit_smem()

        @_for_each_window(height * count)
        def _(_: Array, start: Array) -> None:
            out_ref[pl.ds(first * count + start, THREADS)] = stage[pl.ds(start, THREADS)]

    output, stage = jax.ShapeDtypeStruct((rows * count,), dtype), plgpu.SMEM((height * count,), dtype)
    kernel = _launch(pinball_gradient, [output], pl.cdiv(rows, height), interpret, [stage])
    return kernel(signs, cotangent, levels, weights)[0].reshape(rows, count)


def _launch(
    body: Callable, outputs: Sequence[jax.ShapeDtypeStruct], blocks: int, interpret: bool, scratch: Sequence = ()
) -> Callable:
    if interpret:
        # `plgpu.kernel(interpret=True)` leaves the grid's axis name unbound, so the same body gets a plain grid.
        return pl.pallas_call(
            lambda *refs: body(pl.program_id(0), *refs), outputs, grid=(blocks,), scratch_shapes=scratch, interpret=True
        )

    def weighted_pinball(*refs: Ref) -> None:
        body(jax.lax.axis_index("block"), *refs)

    # Pallas would put two barriers around every store. Sums bring their own, and the gradient needs just one.
    params = plgpu.CompilerParams(lowering_semantics=plgpu.LoweringSemantics.Lane, unsafe_no_auto_barriers=True)
    return plgpu.kernel(
        weighted_pinball,
        out_type=tuple(outputs),
        scratch_types=scratch,
        grid=(blocks,),
        grid_names=("block",),
        compiler_params=params,
    )


def _for_each_window(size: int) -> Callable[[Callable[[Array, Array], None]], None]:
    """A decorator like `pl.loop`, which hands the body each window's index and start."""
    loop = pl.loop(jnp.int32(0), jnp.int32(pl.cdiv(size, THREADS)))
    return lambda body: loop(lambda index: body(index, jnp.minimum(index * THREADS, size - THREADS)))


def _pack_signs(errors: list[Array]) -> Array:
    codes = [(error > 0).astype(jnp.int32) + (error >= 0).astype(jnp.int32) for error in errors]
    return sum((code * 4**window for window, code in enumerate(codes[1:], 1)), codes[0])


def _weights_by_window(weights: Float[Array, "scores levels"]) -> Float[Array, "scores windows threads"]:
    """Zeros stand where the last window repeats levels of the one before."""
    scores, count = weights.shape
    whole = count - count % THREADS
    last = jnp.pad(weights[:, whole:], ((0, 0), (-count % THREADS, 0)))
    return jnp.concatenate([weights[:, :whole], last], axis=1).reshape(scores, -1, THREADS)
