"""The training rows, made ready for the GP and the networks."""

from typing import NamedTuple

import chex
import numpy as np
from jaxtyping import Array, Float, Int

from tfmjax.model import duplicates
from tfmjax.model.arrays import exact_products, single, take
from tfmjax.model.backend import special, xp
from tfmjax.model.duplicates import Duplicates
from tfmjax.model.features import Columns, Features, describe_columns
from tfmjax.model.targets import TARGET_SUMMARY, UNWARPED, Outcomes, Target, describe_target, nearest_knot

TABLE_SUMMARY = TARGET_SUMMARY + 6
# The networks have seen no larger sizes, and nothing that they do needs to tell larger ones apart.
_MOST_ROWS, _MOST_COLUMNS = 2048, 100


class Groups(NamedTuple):
    """Weighted statistics of each group of duplicates, in its representative's row."""

    size: Float[Array, " rows"]
    weight: Float[Array, " rows"]
    score: Float[Array, " rows"]
    warped: Float[Array, "rows warps"]
    scatter: Float[Array, "rows warps"]  # the sum of squares about `warped`
    knot: Float[Array, "rows knots"]


class Context(NamedTuple):
    columns: Columns
    target: Target
    duplicates: Duplicates
    groups: Groups
    outcomes: Outcomes
    features: Features
    global_mean: Float[Array, " rows"]  # a sparse GP's leave-one-out mean of the standardised target, or NaN
    column_summary: Float[Array, "columns summary"]
    table_summary: Float[Array, " summary"]
    order: Int[Array, " rows"]  # each row's place in the table


def _groups(found: Duplicates, outcomes: Outcomes) -> Groups:
    weight = outcomes.weight[:, None]
    total = xp.maximum(duplicates.total(found, weight), 1e-12)
    score, warped, knot = (
        duplicates.total(found, weight * values) / total
        for values in (outcomes.score[:, None], outcomes.warped, outcomes.knot.astype(weight.dtype))
    )
    scatter = duplicates.total(found, weight * (outcomes.warped - warped[found.representative]) ** 2)
    size = duplicates.total(found, outcomes.valid.astype(weight.dtype))
    return Groups(size, xp.where(found.distinct, total[:, 0], 1), score[:, 0], warped, scatter, knot)


def later_rows(target: Target, y: Float[Array, " rows"], weight: Float[Array, " rows"]) -> Groups:
    """Rows that join a prepared context, each as a group of its own. A row's normal score is that of its knot."""
    y, knots = (y - target.centre) / target.scale, target.knots
    knot = nearest_knot(y, xp.where(knots.share > 0, knots.values, xp.inf)).astype(y.dtype)
    score = special.ndtri(knot @ (xp.cumsum(knots.share) - knots.share / 2).astype(y.dtype))
    warped = take(target.warps, np.s_[None, :]).apply(y[:, None])
    return Groups(xp.ones_like(y), weight, score, warped, xp.zeros_like(warped), knot)


@exact_products
def prepare(
    x: Float[Array, "rows columns"], y: Array, categorical: Array, weight: Array, global_mean: Array, *, slots: int
) -> Context:
    chex.assert_shape([y, weight, global_mean], x.shape[:1])
    chex.assert_shape(categorical, x.shape[1:])
    target, outcomes = describe_target(y, weight)
    x = xp.where(outcomes.valid[:, None], x, xp.nan)
    columns, codes, features, column_summary = describe_columns(x, categorical, outcomes.score, outcomes.valid, slots)
    order, found = duplicates.group(codes, outcomes.codes, outcomes.valid, columns.live)
    features, outcomes, global_mean = take((features, outcomes, (global_mean - target.centre) / target.scale), order)
    groups = _groups(found, outcomes)

    rows, distinct, width = (single(mask.sum()) for mask in (outcomes.valid, found.distinct, columns.live))
    repeated, scatter = groups.size > 1, groups.scatter[:, UNWARPED]
    sizes = [
        (xp.log(xp.minimum(rows, _MOST_ROWS)) - 5.5) / 1.5,
        xp.log(xp.clip(width, 1, _MOST_COLUMNS)) - 2,
        xp.log(distinct / rows),
        xp.log1p(rows - distinct) / 3,
        single((repeated & (scatter < 1e-10)).sum()) / (single(repeated.sum()) + 1),
        xp.sqrt(single(scatter.sum()) / (rows - distinct + 1)),
    ]
    summary = xp.concatenate([target.summary, xp.stack(sizes)])
    return Context(columns, target, found, groups, outcomes, features, global_mean, column_summary, summary, order)
