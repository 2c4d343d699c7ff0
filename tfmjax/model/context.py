"""The training rows, made ready for the solver and the networks."""

from typing import NamedTuple

import jax.numpy as jnp
from jaxtyping import Array, Float

from tfmjax.model import twins as twinning
from tfmjax.model.cells import Cells, Columns, describe_columns
from tfmjax.model.layers import exact_products, single, take
from tfmjax.model.targets import TARGET_SUMMARY, Outcomes, Target, describe_target

TABLE_SUMMARY = TARGET_SUMMARY + 6


class Groups(NamedTuple):
    """Weighted statistics of each group of twins, in its leader's row."""

    count: Float[Array, " rows"]  # type: ignore[assignment]  # It hides tuple.count.
    weight: Float[Array, " rows"]
    score: Float[Array, " rows"]
    warped: Float[Array, "rows warps"]
    scatter: Float[Array, "rows warps"]
    knot: Float[Array, "rows knots"]


class Context(NamedTuple):
    columns: Columns
    target: Target
    twins: twinning.Twins
    groups: Groups
    outcomes: Outcomes
    cells: Cells
    opinion: Float[Array, " rows"]  # another model's left-out mean of the standardised target, or NaN
    column_summary: Float[Array, "columns summary"]
    table_summary: Float[Array, " summary"]


def _groups(twins: twinning.Twins, outcomes: Outcomes) -> Groups:
    weight = outcomes.weight[:, None]
    total = jnp.maximum(twinning.total(twins, weight), 1e-12)
    score, warped, knot = (
        twinning.total(twins, weight * values) / total
        for values in (outcomes.score[:, None], outcomes.warped, outcomes.knot.astype(weight.dtype))
    )
    scatter = twinning.total(twins, weight * (outcomes.warped - warped[twins.leader]) ** 2)
    count = twinning.total(twins, outcomes.valid.astype(weight.dtype))
    return Groups(count, jnp.where(twins.leads, total[:, 0], 1), score[:, 0], warped, scatter, knot)


@exact_products
def prepare(
    x: Float[Array, "rows columns"], y: Array, categorical: Array, weight: Array, opinion: Array, slots: int
) -> Context:
    target, outcomes = describe_target(y, weight)
    x = jnp.where(outcomes.valid[:, None], x, jnp.nan)
    columns, codes, cells, column_summary = describe_columns(x, categorical, outcomes.score, outcomes.valid, slots)
    order, twins = twinning.group(codes, outcomes.codes, outcomes.valid, columns.live)
    cells, outcomes, opinion = take((cells, outcomes, (opinion - target.centre) / target.scale), order)
    groups = _groups(twins, outcomes)

    rows, leaders, width = (single(mask.sum()) for mask in (outcomes.valid, twins.leads, columns.live))
    repeated = groups.count > 1
    sizes = [
        # The networks have seen no larger sizes, and nothing that they do needs to tell larger ones apart.
        (jnp.log(jnp.minimum(rows, 2048)) - 5.5) / 1.5,
        jnp.log(jnp.clip(width, 1, 100)) - 2,
        jnp.log(leaders / rows),
        jnp.log1p(rows - leaders) / 3,
        single((repeated & (groups.scatter[:, 0] < 1e-10)).sum()) / (single(repeated.sum()) + 1),
        jnp.sqrt(single(groups.scatter[:, 0].sum()) / (rows - leaders + 1)),
    ]
    summary = jnp.concatenate([target.summary, jnp.stack(sizes)])
    return Context(columns, target, twins, groups, outcomes, cells, opinion, column_summary, summary)
