"""Proper scores of 999-quantile forecasts."""

import jax
import jax.numpy as jnp
import numpy as np
from tfmjax_kernels import weighted_pinball

LEVELS = np.arange(1, 1000) / 1000
WEIGHTS = {
    "crps": np.full_like(LEVELS, 2),
    "crls": 1 / (LEVELS * (1 - LEVELS)),
    **{f"crts_{order}": LEVELS ** (order - 2) + (1 - LEVELS) ** (order - 2) for order in (1.01, 1.2, 1.5, 2)},
    "crps_centre": 2 * LEVELS * (1 - LEVELS),
    "crps_left": 2 * (1 - LEVELS) ** 2,
    "crps_right": 2 * LEVELS**2,
}


def weighted_scores(quantiles, y, weights, *, backend=None):
    if not any(isinstance(array, jax.Array) for array in (quantiles, y, weights)):
        error = np.asarray(y, float)[..., None] - quantiles
        return np.maximum(LEVELS * error, (LEVELS - 1) * error) @ np.asarray(weights).T / 1000
    dtype = jnp.promote_types(quantiles.dtype, jnp.float32)
    rest = [jnp.asarray(array, dtype) for array in (jnp.ravel(y), LEVELS, weights / 1000)]
    return weighted_pinball(quantiles.reshape(-1, 999), *rest).reshape(*jnp.shape(y), len(weights))


def crps(quantiles, y, *, backend=None):
    return weighted_scores(quantiles, y, WEIGHTS["crps"][None], backend=backend)[..., 0]


def crls(quantiles, y, *, backend=None):
    return weighted_scores(quantiles, y, WEIGHTS["crls"][None], backend=backend)[..., 0]
