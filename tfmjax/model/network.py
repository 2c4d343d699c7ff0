"""The forward pass: `encode` does all that depends on the context, and `decode` and the head all that a query adds."""

from typing import NamedTuple

import chex
from flax import nnx
from jaxtyping import Array, Float

from tfmjax.model import duplicates, regression, tokens
from tfmjax.model.arrays import cast, exact_products, select, side_by_side, single, take
from tfmjax.model.attention import KeyRows, KeysValues, Positions, RowBlock, separation
from tfmjax.model.backend import each, scan, stop_gradient, xp
from tfmjax.model.config import ModelConfig
from tfmjax.model.context import Context, later_rows, prepare
from tfmjax.model.deep_kernel import DeepKernel
from tfmjax.model.errors import ErrorScale, blend, measure_errors
from tfmjax.model.features import BASES, Columns, Features, excursions, expand, rank_codes
from tfmjax.model.gp.kernel import Distances, unseen_variance
from tfmjax.model.gp.linalg import spans
from tfmjax.model.gp.projections import relevance
from tfmjax.model.gp.updates import UpdateState, draw_samples, fit_first_stage, run_updates
from tfmjax.model.head import Head, HeadInputs
from tfmjax.model.hyperparameter_network import HyperparameterNetwork
from tfmjax.model.regression import Prediction, Regression
from tfmjax.model.targets import Target
from tfmjax.table import Table

# Every slot is a coordinate of the GP, used or not, and a short table has few levels that recur.
_ROWS_PER_SLOT, _LEAST_SLOTS = 4, 32


class FittedGP(NamedTuple):
    regression: Regression | None  # None if the GP is off
    left_out: Prediction  # for each context row
    warp: Array
    scale: ErrorScale
    embedding: tokens.TableEmbedding


class ContextCache(NamedTuple):
    """An encoded context: all that its queries need."""

    columns: Columns
    target: Target
    duplicates: duplicates.Duplicates
    group_statistics: tokens.DuplicateStatistics
    group_knots: Float[Array, "rows knots"]
    gp: FittedGP
    key_rows: KeyRows
    layers: KeysValues  # stacked
    last_layer: KeysValues

    def expand(self, x: Float[Array, "queries columns"]) -> tuple[Array, Features]:
        """New rows' rank codes and features."""
        chex.assert_shape(x, (None, len(self.columns.live)))
        x = xp.asarray(x, self.columns.centre.dtype)
        codes = rank_codes(self.columns.ordered, x)
        return codes, cast(expand(self.columns, x, codes), self.gp.scale.size.dtype)


class Forecast(NamedTuple):
    quantiles: Float[Array, "queries levels"]  # of the standardised target
    probability: Float[Array, "queries knots"]
    cache: ContextCache


class Model(nnx.Module):
    """The GP runs in float64 under `jax.enable_x64`, and otherwise in float32 with a floor on the noise."""

    def __init__(self, config: ModelConfig, *, rngs: nnx.Rngs):
        # These attributes are the checkpoint's keys.
        self.config = config
        self.steering = HyperparameterNetwork(config, rngs)
        self.guide = DeepKernel(config.column_width, config.column_width, rngs)
        self.tokens = tokens.Tokens(config.column_width, config.width, rngs)
        self.blocks = RowBlock(config.width, rngs, (config.depth - 1,))
        self.last_block = RowBlock(config.width, rngs)
        self.head = Head(config.width, rngs)

    def __call__(self, table: Table) -> Float[Array, "queries levels"]:
        """Quantiles in the table's own units."""
        quantiles, _, cache = self.forecast(table)
        return single(cache.target.centre) + single(cache.target.scale) * quantiles

    def forecast(self, table: Table) -> Forecast:
        """All stages in one program. `tfmjax.inference` compiles them apart, and picks a precision between."""
        x, y = (xp.asarray(array, xp.result_type(float)) for array in (table.x, table.y))
        slots = min(self.config.level_slots, max(len(x) // _ROWS_PER_SLOT, _LEAST_SLOTS))
        context = prepare(x, y, table.categorical, xp.ones_like(y), xp.nan * y, slots=slots)
        samples = draw_samples(context, self.config.sampled_rounds, self.config.sample_rows)
        cache = self.encode(context, run_updates(samples) if self.config.solver else None)
        inputs = self.decode(cache, table.query_x)
        quantiles, probability = self.head.outputs(inputs, cache.gp.scale, cache.target.knots)
        return Forecast(xp.clip(quantiles, *single(cache.target.limits)), probability, cache)

    def encode(self, context: Context, updates: UpdateState | None) -> ContextCache:
        """Runs in the precision of the updates. The columns keep theirs, so that only equal rows are duplicates."""
        columns, context = context.columns, cast(context, updates.projection.dtype if updates else xp.float32)
        gp = self._fit_gp(context, updates)
        estimate = tokens.estimate(gp.left_out, tokens.left_out_statistics(context, gp.warp), gp.scale)
        labels, values = tokens.labels(context, gp.left_out.means.warped, estimate.centre, gp.scale, gp.warp)
        rows = self.tokens(context.features, estimate, gp.embedding) + self.tokens.outcome(labels)
        key_rows = KeyRows(context.outcomes.valid, context.duplicates.representative, single(gp.left_out.means.score))
        rows, layers = self._self_attention(rows, values, key_rows, estimate, gp)
        last_layer = self.last_block.keys_values(rows, side_by_side(values, context.outcomes.knot))
        groups = tokens.group_statistics(context, gp.warp), single(context.groups.knot)
        return ContextCache(columns, context.target, context.duplicates, *groups, gp, key_rows, layers, last_layer)

    def decode(
        self,
        cache: ContextCache,
        x: Float[Array, "queries columns"],
        global_mean: Float[Array, " queries"] | None = None,
        leave_out: Array | bool = False,
    ) -> HeadInputs:
        """No query affects another. With `leave_out`, none sees its duplicates, so context rows can be queries."""
        codes, features = cache.expand(x)
        prediction, distances = self._predict_gp(cache, x, features, global_mean)

        group, found = duplicates.find(cache.duplicates, codes, cache.columns.live)
        seen = found & xp.logical_not(leave_out)
        prediction = select(found, take(cache.gp.left_out, group), prediction)
        statistics, knots = select(seen, take((cache.group_statistics, cache.group_knots), group))
        estimate = tokens.estimate(prediction, statistics, cache.gp.scale)
        rows = self.tokens(features, estimate, cache.gp.embedding)

        apart = separation(distances, prediction.means.score, xp.where(found & ~seen, group, -1), cache.key_rows)
        positions = Positions(apart, centre := single(estimate.centre), single(cache.gp.scale.size))
        rows, errors, attended = self._cross_attention(rows, positions, cache)
        return HeadInputs(
            rows, centre, estimate.log_spread, errors, attended, single(prediction.means.knots), knots, seen
        )

    def extend(self, cache: ContextCache, x: Float[Array, "rows columns"], y: Array, weight: Array) -> ContextCache:
        """Adds rows to the final GP alone, at about the cost of forecasting them. NaN in `y` marks padding."""
        assert cache.gp.regression is not None
        groups = later_rows(cache.target, *cast((y, weight), cache.gp.scale.size.dtype))
        fitted = regression.add_rows(
            self.guide, cache.gp.regression, cache.expand(x)[1], groups, cache.target.knots, cache.gp.warp
        )
        return cache._replace(gp=cache.gp._replace(regression=fitted))

    @exact_products
    def _fit_gp(self, context: Context, updates: UpdateState | None) -> FittedGP:
        live = context.columns.live
        if updates is None:
            table, columns = self.steering.attend(context)
            fitted, left_out, warp = None, Prediction.blank(len(context.global_mean)), xp.int32(0)
            noise, trend = xp.ones((), xp.float32), xp.zeros((len(live), BASES), xp.float32)
        else:
            first = fit_first_stage(context, updates)
            table, columns, hyperparameters = self.steering(context, first)
            fitted, left_out = regression.fit_regression(self.guide, context, first, hyperparameters, table)
            warp, noise, trend = first.evidence.warp, fitted.posterior.kernel.noise, fitted.residuals.trend
        chex.assert_equal_shape([left_out.variance, context.outcomes.valid])
        scale = measure_errors(context, left_out, warp, noise)
        left_out = blend(left_out, context.global_mean, scale.warp, scale.blend_weight)
        return FittedGP(fitted, left_out, warp, scale, self.tokens.embed_table(table, columns, trend, live, scale))

    def _predict_gp(
        self, cache: ContextCache, x: Array, features: Features, global_mean: Array | None
    ) -> tuple[Prediction, Distances | None]:
        fitted, scale = cache.gp.regression, cache.gp.scale
        if fitted is None:
            return Prediction.blank(len(features.bases)), None
        prediction, distances = regression.predict_queries(self.guide, fitted, features)
        beyond = excursions(cache.columns, xp.asarray(x, cache.columns.centre.dtype))
        usual = xp.maximum(scale.usual_variance, prediction.variance)
        unseen = unseen_variance(fitted.posterior.kernel, cache.columns, beyond, relevance(fitted.projection), usual)
        prediction = prediction._replace(variance=prediction.variance + stop_gradient(unseen))
        if global_mean is not None:
            global_mean = (global_mean.astype(scale.size.dtype) - cache.target.centre) / cache.target.scale
            prediction = blend(prediction, global_mean, scale.warp, scale.blend_weight)
        return prediction, distances

    def _self_attention(
        self, rows: Array, values: Array, key_rows: KeyRows, estimate: tokens.Estimate, gp: FittedGP
    ) -> tuple[Array, KeysValues]:
        """The context's order is random, so its first rows are a fair sample for all of them to attend to."""
        chex.assert_shape(rows, (len(values), self.config.width))
        first, own = slice(self.config.peers), xp.arange(len(rows), dtype=xp.int32)
        sample = take(key_rows._replace(label=own), first)

        def locate(span: slice) -> tuple[slice, Positions]:
            distances = regression.distances_among(gp.regression, span, first) if gp.regression else None
            apart = separation(distances, key_rows.score[span], own[span], sample)
            return span, Positions(apart, single(estimate.centre[span]), single(gp.scale.size))

        runs = each(locate, spans(len(rows)))

        def layer(rows: Array, block: RowBlock) -> tuple[Array, KeysValues]:
            memory = block.keys_values(rows, values)
            peers = memory.of_rows(first)
            return xp.vstack(each(lambda run: block(rows[run[0]], run[1], peers)[0], runs)), memory

        return scan(layer, rows, self.blocks)

    def _cross_attention(self, rows: Array, positions: Positions, cache: ContextCache) -> tuple[Array, Array, Array]:
        chex.assert_shape(positions.separation, (len(rows), 3, len(cache.key_rows.valid)))

        def layer(rows: Array, inputs: tuple[RowBlock, KeysValues]) -> tuple[Array, None]:
            block, memory = inputs
            return block(rows, positions, memory)[0], None

        return self.last_block(scan(layer, rows, (self.blocks, cache.layers))[0], positions, cache.last_layer)
