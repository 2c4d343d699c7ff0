"""The operation on NumPy arrays, in their own precision, with flat memory and few compilations."""

import jax
import numpy as np

from tfmjax_kernels.operation import check_arguments, weighted_pinball

# Only these row counts are ever compiled. Each is a multiple of 16, so an aligned block is followed by another.
BLOCK_ROWS = (8192, 512, 64)
# On a CPU, XLA reads an array in place if it starts on such a boundary, and copies it otherwise.
ALIGNMENT = 64
_CACHED_ROWS = 64


def weighted_pinball_numpy(
    quantiles: np.ndarray, y: np.ndarray, weights: np.ndarray, *, backend: str | None = None
) -> np.ndarray:
    """`weighted_pinball` for arrays on the host. Float64 is honoured whatever JAX's own setting."""
    check_arguments(quantiles, y, weights, backend)
    shape = (*y.shape, *weights.shape[:-1])
    quantiles, y = quantiles.reshape(-1, weights.shape[-1]), y.ravel()
    if backend is None and len(y) < BLOCK_ROWS[0]:
        return _in_numpy(quantiles, y, np.atleast_2d(weights)).reshape(shape)
    if backend not in (None, "xla", "reference"):
        # The kernels work in float32, where a large offset would swallow the errors.
        quantiles, y = (quantiles - y[:, None]).astype(np.float32), np.zeros(len(y), np.float32)
    elif quantiles.dtype != np.float32:
        quantiles = quantiles.astype(np.float64, copy=False)
    loss = np.empty((len(y), *weights.shape[:-1]))
    # Data on the host is scored sooner than it is sent to an accelerator, and TPUs lack float64.
    on_cpu = backend not in ("gpu", "tpu") and "cpu" in (jax.config.values["jax_platforms"] or "cpu")
    # The arrays stay concrete even if the caller is being traced.
    with jax.enable_x64(True), jax.default_device("cpu" if on_cpu else None), jax.core.eval_context():
        blocks = _blocks(quantiles)
        results = [weighted_pinball(quantiles[rows], y[rows], weights, backend=backend) for rows in blocks]
        for rows, result in zip(blocks, results, strict=True):
            loss[rows] = result
    return loss.reshape(shape)


def _in_numpy(quantiles: np.ndarray, y: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """For fewer rows than would repay a compilation. The loss is `(level - 1) * error`, plus the error if positive."""
    levels = np.arange(1, weights.shape[1] + 1) / (weights.shape[1] + 1)
    loss = np.empty((len(y), len(weights)))
    buffer = np.empty((_CACHED_ROWS, len(levels)))
    below = weights * (levels - 1)
    with np.errstate(invalid="ignore"):
        for start in range(0, len(y), _CACHED_ROWS):
            rows = slice(start, start + _CACHED_ROWS)
            error = np.subtract(y[rows, None], quantiles[rows], out=buffer[: len(y[rows])])
            loss[rows] = error @ below.T
            loss[rows] += error.clip(0, np.inf, out=error) @ weights.T
    return loss


def _blocks(quantiles: np.ndarray) -> list[slice | np.ndarray]:
    """Aligned slices, then the rows left at both ends, repeated to fill blocks of the smallest size."""
    address, stride = quantiles.ctypes.data, quantiles.strides[0]
    first = next((row for row in range(min(16, len(quantiles))) if (address + row * stride) % ALIGNMENT == 0), 0)
    blocks: list[slice | np.ndarray] = []
    start = first
    for size in BLOCK_ROWS:
        while start + size <= len(quantiles):
            blocks.append(slice(start, start + size))
            start += size
    left = np.r_[:first, start : len(quantiles)]
    return blocks + [np.resize(left[index : index + size], size) for index in range(0, len(left), size)]
