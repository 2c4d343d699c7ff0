"""What pretraining minimises."""

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from tfmjax.model import Model
from tfmjax.scores import WEIGHTS, weighted_scores
from tfmjax.table import Table

_CRLS_PER_CRPS = 3.2  # for a normal forecast that is right; it makes `crls_share` a share of like things
_LEAST_SCORE = 5e-5  # in standard deviations of the target: below this, a table counts as solved
_RARE = 0.2


def table_losses(
    model: Model, tables: Table, *, crls_share: float = 0.0, backend: str | None = None
) -> Float[Array, " tables"]:
    """The log of each table's mean score, so that a table counts alike however easy it is.

    The model bounds each table's gradient, so differentiate the sum of these and divide afterwards.
    """
    weights = (1 - crls_share) * WEIGHTS["crps"] + crls_share * WEIGHTS["crls"] / _CRLS_PER_CRPS
    scores = weighted_scores(jax.vmap(model)(tables), tables.query_y, weights[None], backend=backend)[..., 0]
    asked = ~jnp.isnan(tables.query_y)
    mean = jnp.where(asked, scores, 0).sum(1) / asked.sum(1).astype(scores.dtype)
    deviation = jnp.nanstd(jnp.concatenate([tables.y, tables.query_y], axis=1), axis=1)
    # Where nearly all targets are one value, many tables' queries hold no other, and a log would reward a model without
    # end for ignoring the others. So each such table is charged about what one of them would cost.
    others = jnp.mean(
        tables.y != jnp.nanmedian(tables.y, axis=1, keepdims=True), axis=1, where=~jnp.isnan(tables.y), dtype=mean.dtype
    )
    one_event = jnp.where(others < _RARE, 1 / (asked.sum(1).astype(mean.dtype) * jnp.sqrt(others + 1e-3)), 0)
    return jnp.log(mean / deviation + _LEAST_SCORE + one_event)
