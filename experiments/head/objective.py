"""What the head's training minimises: proper scores, each in a unit that the queries' outcomes do not affect.

Pretraining takes the log of a table's mean score, which gives far outliers and rare events too little weight.
"""

import jax
import jax.numpy as jnp
from jax.scipy.special import entr
from jaxtyping import Array

from experiments.head.examples import Example
from tfmjax.model.head import Head
from tfmjax.scores import LEVELS, WEIGHTS, weighted_scores

# CRPS and CRLS; the squared error of the mean; CRPS of the target's rank, which sees small values beside large
# ones; and the log loss of the knots over their entropy, which sees rare ones.
SHARES = {"crps": 0.7, "crls": 0.1, "mean": 0.15, "rank": 0.3, "knots": 0.3, "drift": 0.6}
# The drift of the middle quantiles from the starting head's counts too. That head has seen a hundred times the tables,
# and longer and wider ones, so it should move only where it is clearly wrong.
_BULK = slice(99, 900, 20)
_RANK_LEVELS = slice(9, None, 20)
_SOFT_LIMIT = 4  # Past this, a table's score counts by its log, so that no one table decides a step.


def table_scores(head: Head, start: Head, table: Example) -> dict[str, Array]:
    quantiles, probability = head.outputs(table.inputs, table.scale, table.knots)
    quantiles = jnp.clip(quantiles, *table.limits)
    y = table.y
    knots = table.knots
    root_mean_square, magnitude = table.errors + 1e-4
    crps, crls = weighted_scores(quantiles, y, jnp.stack([WEIGHTS["crps"], WEIGHTS["crls"]])).mean(0) / magnitude

    # Each step between knots counts alike, however long it is.
    gaps, steps = jnp.diff(knots.values), jnp.maximum((knots.share > 0).sum() - 1, 1)
    both = jnp.column_stack([y, quantiles[:, _RANK_LEVELS]])[..., None]
    ranks = jnp.clip((both - knots.values[:-1]) / jnp.maximum(gaps, 1e-6), 0, gaps > 0).sum(-1) / steps
    miss, levels = ranks[:, :1] - ranks[:, 1:], LEVELS[_RANK_LEVELS]
    nearest = jnp.abs(y[:, None] - knots.values).argmin(1)
    first = jnp.clip(start(table.inputs, table.scale, table.knots), *table.limits)[:, _BULK]
    width = first[:, -1:] - first[:, :1] + 0.2 * magnitude
    return {
        "drift": 2 * jnp.mean(jnp.sqrt(((quantiles[:, _BULK] - first) / width) ** 2 + 1e-4) - 1e-2),
        "crps": crps,
        "crls": crls,
        "mean": jnp.mean((quantiles.mean(1) - y) ** 2) / root_mean_square**2,
        "rank": 2
        * jnp.maximum(levels * miss, (levels - 1) * miss).mean()
        / (0.3 * jnp.minimum(table.scale.size + 0.02, 1)),
        "knots": -jnp.log(jnp.take_along_axis(probability, nearest[:, None], 1) + 1e-5).mean()
        / (entr(knots.share).sum() + 0.02),
    }


def loss(head: Head, start: Head, tables: Example) -> tuple[Array, dict[str, Array]]:
    scores = jax.vmap(table_scores, (None, None, 0))(head, start, tables)
    means = {name: (_SOFT_LIMIT * jnp.arcsinh(each / _SOFT_LIMIT)).mean() for name, each in scores.items()}
    return jnp.stack([SHARES[name] * mean for name, mean in means.items()]).sum(), means
