"""Proper scores of 999-quantile forecasts. Lower is better, and each has the units of the target.

With levels `t = k / 1000` and the pinball loss `p_t(u) = max(t * u, (t - 1) * u)`, every score is

    sum_k w(t_k) * p_t(y - q_k) / 1000

for a weight function `w`: the quantile-weighted CRPS of Gneiting and Ranjan, on a grid.
"""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from tfmjax_kernels import weighted_pinball, weighted_pinball_numpy
from tfmjax_kernels.operation import check_arguments

LEVELS = np.arange(1, 1000) / 1000
TENTH, MEDIAN = 99, len(LEVELS) // 2  # indices of levels
WEIGHTS = {
    "crps": np.full_like(LEVELS, 2),
    "crls": 1 / (LEVELS * (1 - LEVELS)),
    **{f"crts_{order}": LEVELS ** (order - 2) + (1 - LEVELS) ** (order - 2) for order in (1.01, 1.2, 1.5, 2)},
    "crps_centre": 2 * LEVELS * (1 - LEVELS),
    "crps_left": 2 * (1 - LEVELS) ** 2,
    "crps_right": 2 * LEVELS**2,
}

# A JAX array for JAX input, and a NumPy array for anything else that NumPy can read, such as a pandas column.
AnyArray = Any


def crps(quantiles: AnyArray, y: AnyArray, *, backend: str | None = None) -> AnyArray:
    """The continuous ranked probability score of each row, with `w(t) = 2`.

    It approximates `integral (F(z) - [y <= z])^2 dz` (Matheson and Winkler, 1976). See `weighted_scores`.
    """
    return weighted_scores(quantiles, y, WEIGHTS["crps"], backend=backend)


def crls(quantiles: AnyArray, y: AnyArray, *, backend: str | None = None) -> AnyArray:
    """The continuous ranked logarithmic score of each row, with `w(t) = 1 / (t * (1 - t))`.

    It approximates `-integral log |F(z) - [y > z]| dz`, the log loss summed over all thresholds. Far outside the
    quantiles the grid caps its growth at about 7.5 per unit of y, so it is always finite. See `weighted_scores`.
    """
    return weighted_scores(quantiles, y, WEIGHTS["crls"], backend=backend)


def weighted_scores(quantiles: AnyArray, y: AnyArray, weights: AnyArray, *, backend: str | None = None) -> AnyArray:
    """Several scores from one pass over the quantiles.

    Args:
        quantiles: `[..., 999]`, at `LEVELS`.
        y: `[...]`, never broadcast. NaN masks a row: its score is NaN and its gradient is zero.
        weights: `[scores, 999]`, such as a stack of entries of `WEIGHTS`; or `[999]` for one score. None is negative.
        backend: one of `tfmjax_kernels.BACKENDS`. It runs or raises; None picks the fastest.

    Returns:
        `[..., scores]`, or `[...]` for one-dimensional weights. JAX quantiles, or any traced argument, give a JAX
        array. Other input gives NumPy float64, and keeps float64 precision whatever JAX's own setting.
    """
    check_quantiles(quantiles)
    if not isinstance(weights, jax.Array):
        weights = np.asarray(weights, float)
        if not weights.min(initial=0) >= 0:
            raise ValueError(f"weights must be zero or more for a score to be proper, got {weights.min()}.")
    weights = weights / 1000
    if isinstance(quantiles, jax.Array) or any(isinstance(array, jax.core.Tracer) for array in (y, weights)):
        y = y if isinstance(y, jax.Array) else np.asarray(y, float)
        return weighted_pinball(jnp.asarray(quantiles), y, weights, backend=backend)
    return weighted_pinball_numpy(np.asarray(quantiles), np.asarray(y, float), np.asarray(weights), backend=backend)


def randomised_pit(quantiles: AnyArray, y: AnyArray, *, seed: int = 0) -> np.ndarray:
    """The level at which y falls, drawn uniformly from the levels it spans, so that a true forecast gives a uniform.

    The same seed gives the same draws. A row with NaN in `y` or in its quantiles gives NaN.
    """
    quantiles, y = np.asarray(quantiles), np.asarray(y, float)
    check_quantiles(quantiles)
    check_arguments(quantiles, y, LEVELS, None)
    level = pit_within(quantiles, y, np.random.default_rng(seed).random(y.shape))
    return np.where(np.isnan(y) | np.isnan(quantiles).any(axis=-1), np.nan, level)


def pit_within(quantiles: np.ndarray, y: np.ndarray, share: np.ndarray) -> np.ndarray:
    """The level that lies this `share` of the way through those that y spans."""
    below = np.count_nonzero(quantiles < y[..., None], axis=-1)
    tied = np.count_nonzero(quantiles == y[..., None], axis=-1)
    return (below + share * (tied + 1)) / (len(LEVELS) + 1)


def coverage_90(quantiles: np.ndarray, y: np.ndarray) -> float:
    """The share of outcomes in the closed central 90% interval."""
    return float(np.mean((quantiles[:, 49] <= y) & (y <= quantiles[:, 949])))


def check_quantiles(quantiles: AnyArray) -> None:
    if np.shape(quantiles)[-1:] != LEVELS.shape:
        raise ValueError(f"quantiles must have shape [..., 999], at levels k/1000, got {np.shape(quantiles)}.")
