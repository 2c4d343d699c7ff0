"""Row tokens: a row's features, the GP's prediction for it, what its duplicates say and, in the context, its target."""

from typing import NamedTuple

from flax import nnx
from jaxtyping import Array, Float

from tfmjax.model.arrays import side_by_side, single, take
from tfmjax.model.backend import special, xp
from tfmjax.model.context import Context
from tfmjax.model.deep_kernel import MESSAGES
from tfmjax.model.errors import ErrorScale, left_out_errors
from tfmjax.model.features import BASES, Features
from tfmjax.model.layers import MLP, Dense
from tfmjax.model.regression import Prediction
from tfmjax.model.residuals import ERROR_LIMIT, NEIGHBOURHOOD
from tfmjax.model.targets import UNWARPED

_CELL_WIDTH = 32


class DuplicateStatistics(NamedTuple):
    """Of the warped targets of a row's duplicates in the context, itself aside."""

    weight: Float[Array, " rows"]
    mean: Float[Array, " rows"]
    scatter: Float[Array, " rows"]


class Estimate(NamedTuple):
    """The GP's prediction for a row, updated by the row's duplicates."""

    centre: Float[Array, " rows"]
    log_spread: Float[Array, " rows"]  # of the GP's standard deviation, over its typical one
    features: Float[Array, "rows features"]


class TableEmbedding(NamedTuple):
    """What all of a table's row tokens share."""

    columns: Float[Array, "columns bases width"]
    table: Float[Array, " width"]


def group_statistics(context: Context, warp: Array) -> DuplicateStatistics:
    groups = context.groups
    return DuplicateStatistics(groups.weight, groups.warped[:, warp], groups.scatter[:, warp])


def left_out_statistics(context: Context, warp: Array) -> DuplicateStatistics:
    group, size = take((group_statistics(context, warp), context.groups.size), context.duplicates.representative)
    own, miss = context.outcomes.weight, context.outcomes.warped[:, warp] - group.mean
    weight = xp.where(size > 1, group.weight - own, 0)
    share = own / xp.maximum(weight, 1e-9)
    return DuplicateStatistics(weight, group.mean - share * miss, group.scatter - share * group.weight * miss**2)


def estimate(prediction: Prediction, duplicates: DuplicateStatistics, scale: ErrorScale) -> Estimate:
    means, has_duplicates = prediction.means, duplicates.weight > 0
    unknown = duplicates.weight * xp.maximum(prediction.variance - scale.noise, 0)
    gain = unknown / (unknown + scale.noise + 1e-20)
    offset = xp.where(has_duplicates, duplicates.mean - means.warped, 0)
    deviation = xp.sqrt(xp.maximum(duplicates.scatter, 0) / xp.maximum(duplicates.weight, 1e-9))
    log_spread = xp.clip((xp.log(prediction.variance) - scale.log_variance) / 2, -6, 12)
    centre = means.warped + gain * offset
    features = side_by_side(
        xp.arcsinh(xp.column_stack([centre, means.plain, means.score, means.messages])),
        xp.arcsinh((scale.warp.apply(means.plain) - means.warped) / scale.size),
        xp.arcsinh((prediction.first_stage_mean - single(xp.arcsinh(means.warped))) / single(scale.size)),
        xp.arcsinh(2 * log_spread),
        xp.max(xp.clip(means.knots, 0, 1), axis=1),
        has_duplicates,
        xp.log1p(duplicates.weight),
        gain,
        xp.arcsinh(offset / scale.size),
        xp.where(duplicates.weight > 1, xp.log(deviation / scale.size + 0.01) / 2, 0),
        prediction.neighbourhood,
    )
    return Estimate(centre, single(log_spread), features)


def labels(context: Context, mean: Array, centre: Array, scale: ErrorScale, warp: Array) -> tuple[Array, Array]:
    """What only a context row knows: features for its token, and values for other rows to average."""
    rows, knots = context.outcomes, context.target.knots
    warped, plain, precision = rows.warped[:, warp], rows.warped[:, UNWARPED], xp.sqrt(rows.weight) / scale.size
    error, updated_error = (left_out_errors(context, each, warp) * precision for each in (mean, centre))
    features = side_by_side(
        *(xp.arcsinh(value) for value in (warped, rows.score, error, updated_error)),
        *(xp.log(xp.abs(value) + 0.03) for value in (error, updated_error)),
        plain <= knots.values[0] + 1e-6,
        plain >= knots.values[-1] - 1e-6,
        single(rows.knot) @ knots.atom,
    )
    error = xp.clip(error, -ERROR_LIMIT, ERROR_LIMIT)
    return features, side_by_side(error, xp.abs(error), warped)


class Tokens(nnx.Module):
    def __init__(self, column_width: int, width: int, rngs: nnx.Rngs):
        self.column = MLP(column_width + BASES, column_width, BASES * _CELL_WIDTH + 1, rngs)
        self.cells = Dense(_CELL_WIDTH, width, rngs, gain=0.3)
        self.table = MLP(column_width + 3, width, width, rngs, gain=0.5)
        self.outlook = MLP(NEIGHBOURHOOD + MESSAGES + 12, 2 * width, width, rngs)  # embeds an `Estimate`
        self.outcome = MLP(9, 2 * width, width, rngs)  # embeds `labels`

    def embed_table(self, table: Array, columns: Array, trend: Array, live: Array, scale: ErrorScale) -> TableEmbedding:
        """Each column's token says how its bases are embedded, and how much they count."""
        logit, maps = xp.split(self.column(side_by_side(columns, 10 * trend)), [1], axis=1)
        share = xp.exp(special.log_softmax(xp.where(live[:, None], logit, -1e4), axis=0) / 2)
        log_size, noise = xp.log(scale.size), xp.log(scale.noise + 1e-12)
        sizes = xp.stack([log_size / 3, scale.log_variance / 2 - log_size, (noise - scale.log_variance) / 5])
        table = self.table(xp.concatenate([table, single(xp.clip(sizes, -5, 5))]))
        return TableEmbedding((share * maps).reshape(len(live), BASES, -1) / BASES**0.5, table)

    def __call__(self, features: Features, estimated: Estimate, shared: TableEmbedding) -> Float[Array, "rows width"]:
        cells = self.cells(xp.tensordot(features.softened, shared.columns))
        return self.outlook(estimated.features) + cells + shared.table[None]
