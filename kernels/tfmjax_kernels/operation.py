"""The public operation: checks, masking and the choice of back end."""

import functools
import importlib

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Float

from tfmjax_kernels import pallas, reference, xla

BACKENDS = ("reference", "xla", "gpu", "tpu", "gpu_interpret", "tpu_interpret")
KERNEL_DTYPES = (jnp.float32, jnp.bfloat16)
# `backend=None` means "gpu" for a large call on a Hopper GPU, and "xla" everywhere else.
# Small calls are bound by their launch, and do not repay importing and compiling a Pallas kernel.
LARGE_ROWS = 50_000


@functools.partial(jax.jit, static_argnames="backend")
def weighted_pinball(
    quantiles: Float[Array, "*rows levels"],
    y: Float[Array, "*rows"],
    weights: Float[Array, "*scores levels"],
    *,
    backend: str | None = None,
) -> Float[Array, "..."]:
    """`sum_k weights[s, k] * max(t_k * u, (t_k - 1) * u)`, with `u = y - quantiles[k]` and `t_k = k / (levels + 1)`.

    The result has the shape of `y`, then a scores axis if `weights` has one.
    A negative weight, which no proper score has, makes its score NaN.
    Sums are taken in float32, or in float64 if the quantiles are. A row whose `y` is NaN is masked: its loss is NaN
    and its gradient is zero. `backend` is one of `BACKENDS`, and runs or raises; None picks the fastest.
    """
    check_arguments(quantiles, y, weights, backend)
    dtype = jnp.float64 if quantiles.dtype == jnp.float64 else jnp.float32
    count, shape = weights.shape[-1], (*y.shape, *weights.shape[:-1])
    if y.size == 0:
        return jnp.zeros(shape, dtype)
    levels = jnp.asarray(np.arange(1, count + 1) / (count + 1), dtype)
    masked = jnp.isnan(y).ravel()
    target = jnp.where(masked, 0, y.ravel()).astype(dtype)
    weights = jnp.where(weights < 0, jnp.nan, weights).reshape(-1, count).astype(dtype)
    run = functools.partial(_dispatch, backend) if backend else _default
    loss = run(quantiles.reshape(-1, count), target, levels, weights)
    return jnp.where(masked[:, None], jnp.nan, loss).reshape(shape)


def check_arguments(quantiles: ArrayLike, y: ArrayLike, weights: ArrayLike, backend: str | None) -> None:
    """Refuse an unknown back end, and shapes that would otherwise broadcast by accident."""
    if backend is not None and backend not in BACKENDS:
        raise ValueError(f"Unknown backend {backend!r}. Choose one of {', '.join(BACKENDS)}.")
    shape, weights_shape = np.shape(quantiles), np.shape(weights)
    if not shape or np.shape(y) != shape[:-1]:
        raise ValueError(f"y needs one value for each row of quantiles, got shapes {np.shape(y)} and {shape}.")
    if len(weights_shape) not in (1, 2) or 0 in weights_shape or weights_shape[-1] != shape[-1]:
        raise ValueError(f"weights must have shape [scores, {shape[-1]}], one for each quantile, got {weights_shape}.")


def _default(quantiles: Array, *operands: Array) -> Array:
    if len(quantiles) < LARGE_ROWS or not _has_hopper():
        return xla.weighted_pinball(quantiles, *operands)
    fits = quantiles.dtype in KERNEL_DTYPES and importlib.import_module("tfmjax_kernels.gpu").fits(*quantiles.shape)
    on_gpu = functools.partial(_dispatch, "gpu" if fits else "xla")
    # A machine with a GPU may still be asked to compute on its CPU.
    return jax.lax.platform_dependent(quantiles, *operands, cuda=on_gpu, default=xla.weighted_pinball)


def _has_hopper() -> bool:
    return getattr(jax.local_devices()[0], "compute_capability", None) == "9.0"


def _dispatch(backend: str, quantiles: Array, *operands: Array) -> Array:
    if backend == "reference":
        return reference.weighted_pinball(quantiles, *operands)
    if backend == "xla":
        return xla.weighted_pinball(quantiles, *operands)
    if quantiles.dtype not in KERNEL_DTYPES:
        raise TypeError(f"The {backend} backend takes float32 or bfloat16, got {quantiles.dtype}. Use backend='xla'.")
    device, _, interpret = backend.partition("_")
    # Pallas is slow to import, and most callers never need it.
    kernel = importlib.import_module(f"tfmjax_kernels.{device}")
    return pallas.weighted_pinball(kernel, bool(interpret), quantiles, *operands)
