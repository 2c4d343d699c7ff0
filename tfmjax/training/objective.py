"""What pretraining minimises: proper scores, each in a unit that the queries' outcomes do not affect.

The log of a table's mean score would also make tables count alike. But it forgives any table on which a far outlier
or a rare event turns up, and so teaches a model to ignore them.
"""

import functools
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax.scipy.special import entr
from jaxtyping import Array, Float

from tfmjax.model import Model
from tfmjax.model.arrays import masked_mean, single
from tfmjax.model.network import ContextCache, Forecast
from tfmjax.model.targets import nearest_knot
from tfmjax.scores import WEIGHTS, weighted_scores
from tfmjax.table import Table

_CRPS_PER_ERROR, _CRLS_PER_CRPS = 0.71, 3.2  # for a normal forecast that is right
_LEAST_ERROR = 1e-4  # in standard deviations of the target: below this, a table counts as solved
_LEAST_ENTROPY = 0.02
_SOFT_LIMIT = 2  # Past this many units, a score counts by its log, so that no one table decides a step.


class LossWeights(NamedTuple):
    """The fields of `TrainSettings` that have these names."""

    crls_share: float = 0.0
    mean_weight: float = 0.0
    knot_weight: float = 0.0


def _softened(ratio: Array) -> Array:
    """Zero at one, with a slope near one."""
    return _SOFT_LIMIT * (jnp.arcsinh(ratio / _SOFT_LIMIT) - jnp.arcsinh(jnp.float32(1 / _SOFT_LIMIT)))


def _units(cache: ContextCache) -> tuple[Array, Array]:
    """The mean magnitude and the mean square of the GP's leave-one-out errors, in the standardised target."""
    invert, used = cache.gp.scale.warp.invert, cache.duplicates.distinct
    means = jnp.clip(invert(cache.gp.left_out.means.warped), *cache.target.limits)
    magnitudes = jax.lax.stop_gradient(jnp.abs(single(means - invert(cache.group_statistics.mean)))) + _LEAST_ERROR
    return masked_mean(magnitudes, used), masked_mean(magnitudes**2, used)


def table_loss(
    forecast: Forecast, y: Float[Array, " queries"], weights: LossWeights, backend: str | None = None
) -> Array:
    (quantiles, probability, cache), asked = forecast, ~jnp.isnan(y)
    knots, (magnitude, square) = cache.target.knots, _units(cache)
    y = single((y - cache.target.centre) / cache.target.scale)
    levels = (1 - weights.crls_share) * WEIGHTS["crps"] + weights.crls_share * WEIGHTS["crls"] / _CRLS_PER_CRPS
    score = masked_mean(weighted_scores(quantiles, y, levels, backend=backend), asked)
    squared_error = masked_mean((quantiles.mean(1) - jnp.nan_to_num(y)) ** 2, asked)
    chance = (probability * nearest_knot(y, jnp.where(knots.share > 0, single(knots.values), jnp.inf))).sum(1)
    log_loss = masked_mean(-jnp.log(chance + 1e-5), asked) / (entr(knots.share).sum() + _LEAST_ENTROPY)
    # The first term has no gradient. With it, the loss is about the log of the score, and falls as the GP improves.
    return (
        jnp.log(unit := _CRPS_PER_ERROR * magnitude)
        + _softened(score / unit)
        + weights.mean_weight * _softened(squared_error / square)
        + weights.knot_weight * _softened(log_loss)
    )


def table_losses(
    model: Model, tables: Table, weights: LossWeights, backend: str | None = None
) -> Float[Array, " tables"]:
    """The model bounds each table's gradient, so differentiate the sum of these and divide afterwards."""
    loss = functools.partial(table_loss, weights=weights, backend=backend)
    return jax.vmap(loss)(jax.vmap(model.forecast)(tables), tables.query_y)
