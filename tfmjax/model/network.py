"""The whole model: `read` does all that depends on the context, and `answer` all that depends on a query."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from flax import nnx
from jaxtyping import Array, Float

from tfmjax.model import solver, tokens, twins
from tfmjax.model.cells import BASES, Columns, embed, rank_codes
from tfmjax.model.config import ModelConfig
from tfmjax.model.context import Context, prepare
from tfmjax.model.guide import SURROUNDINGS, Guide
from tfmjax.model.head import Head, Reading
from tfmjax.model.layers import side_by_side, single
from tfmjax.model.rounds import run_rounds
from tfmjax.model.rows import MOMENTS, Readers, RowBlock, Sources, remoteness
from tfmjax.model.steering import Steering
from tfmjax.model.targets import KNOTS, Target
from tfmjax.table import Table


class Memory(NamedTuple):
    """A context, once read."""

    columns: Columns
    target: Target
    twins: twins.Twins
    company: tokens.Company
    twin_knots: Array
    solution: solver.Solution | None
    left_out: tuple[Array, Array, Array]
    scale: tokens.Scale
    cell_maps: Array
    table_token: Array
    sources: Sources
    offers: Array
    last_offer: Array


def _blank(rows: int, context_rows: int, dtype: jnp.dtype) -> solver.Forecast:
    """What stands in for the solver when it is off."""
    around, distances = jnp.zeros((rows, SURROUNDINGS), jnp.float32), jnp.ones((2, rows, context_rows), jnp.float32)
    return solver.Forecast(
        jnp.zeros((rows, solver.FIRST_KNOT + KNOTS), dtype), jnp.ones(rows, dtype), around, distances
    )


def _readers(forecast: solver.Forecast, view: tokens.Outlook, valid: Array, hidden: Array) -> Readers:
    return Readers(remoteness(forecast.distances, valid), single(forecast.means[:, 2]), single(view.centre), hidden)


def _of_twins(found: Array, leader: Array, fields: tuple[Array, ...], otherwise: tuple) -> list[Array]:
    pairs = zip(fields, otherwise, strict=True)
    return [jnp.where(jnp.expand_dims(found, range(1, rows.ndim)), rows[leader], other) for rows, other in pairs]


def _moments_only(sources: Sources) -> Sources:
    return sources._replace(values=sources.values[:, :MOMENTS])


class Model(nnx.Module):
    """The solver runs in float64 under `jax.enable_x64`, and otherwise in float32 with a floor on the noise."""

    def __init__(self, config: ModelConfig, *, rngs: nnx.Rngs):
        self.config = config
        self.steering = Steering(config, rngs)
        self.guide = Guide(config.column_width, config.column_width, rngs)
        self.tokens = tokens.Tokens(config.column_width, config.width, rngs)
        self.blocks = RowBlock(config.width, rngs, (config.depth - 1,))
        self.last_block = RowBlock(config.width, rngs)
        self.head = Head(config.width, rngs)

    def __call__(self, table: Table) -> Float[Array, "queries levels"]:
        memory = self.read(table.x, table.y, table.categorical)
        standardised = self.head(self.attend(memory, table.query_x), memory.scale, memory.target.knots)
        standardised = jnp.clip(standardised, *single(memory.target.limits))
        return single(memory.target.centre) + single(memory.target.scale) * standardised

    def _solve(self, context: Context) -> tuple[Array, solver.Solution | None, solver.Forecast, Array]:
        if not self.config.solver:
            rows = len(context.twins.leads)
            blank = _blank(rows, rows, context.target.scale.dtype)
            return self.steering.read(context), None, blank, jnp.int32(0)
        pilot = run_rounds(context, self.config)
        column_tokens, settings = self.steering(context, pilot)
        return column_tokens, *solver.solve(self.guide, context, pilot, settings, column_tokens[0]), pilot.evidence.warp

    def read(self, x: Array, y: Array, categorical: Array, weight: Array | None = None, slots: int = 0) -> Memory:
        """`weight` is each row's precision, of mean one. `slots` overrides the configuration's `level_slots`."""
        x, y, weight = (
            jnp.asarray(a, jnp.result_type(float)) for a in (x, y, jnp.ones_like(y) if weight is None else weight)
        )
        with jax.default_matmul_precision("highest" if x.dtype == jnp.float32 else None):
            context = prepare(x, y, categorical, weight, slots or self.config.level_slots)
            column_tokens, solution, forecast, warp = self._solve(context)
        row_noise = solution.metric.variances[3] if solution else jnp.ones((), x.dtype)
        trend = solution.residuals.trend if solution else jnp.zeros((len(categorical), BASES), jnp.float32)
        scale = tokens.measure(context, forecast, warp, row_noise)
        cell_maps = self.tokens.cell_maps(column_tokens[1:], trend, context.columns.live)
        table_token = self.tokens.table_token(column_tokens[0], scale)

        view = tokens.outlook(forecast, tokens.other_twins(context, warp), scale)
        known, values = tokens.outcomes(context, forecast, view, scale, warp)
        rows = self.tokens(solver.soften(context.cells), view, cell_maps, table_token) + self.tokens.outcome(known)
        readers = _readers(forecast, view, context.outcomes.valid, jnp.arange(len(y), dtype=jnp.int32))
        values = side_by_side(values, context.outcomes.knot)
        sources = Sources(context.outcomes.valid, readers.hidden, readers.score, values, single(scale.size))

        def layer(rows: Array, block: RowBlock) -> tuple[Array, Array]:
            offer = block.offer(rows)
            return block(rows, readers, offer, _moments_only(sources))[0], offer

        rows, offers = jax.lax.scan(layer, rows, self.blocks)
        return Memory(
            columns=context.columns,
            target=context.target,
            twins=context.twins,
            company=tokens.whole_groups(context, warp),
            twin_knots=single(context.groups.knot),
            solution=solution,
            left_out=forecast[:3],
            scale=scale,
            cell_maps=cell_maps,
            table_token=table_token,
            sources=sources._replace(label=context.twins.leader),
            offers=offers,
            last_offer=self.last_block.offer(rows),
        )

    def attend(self, memory: Memory, x: Float[Array, "queries columns"], strangers: Array | bool = False) -> Reading:
        """Everything but the head. No query affects another.

        With `strangers`, a query does not see its twins, so that context rows can be read as if left out.
        """
        x = jnp.asarray(x, memory.columns.centre.dtype)
        codes = rank_codes(memory.columns.ordered, x)
        cells = embed(memory.columns, x, codes)
        forecast = _blank(len(x), len(memory.twins.leads), x.dtype)
        if memory.solution:
            with jax.default_matmul_precision("highest" if x.dtype == jnp.float32 else None):
                forecast = solver.forecast(self.guide, memory.solution, cells, memory.twins.leads)

        leader, found = twins.find(memory.twins, codes, memory.columns.live)
        twinned = found & jnp.logical_not(strangers)
        means, variance, around = _of_twins(found, leader, memory.left_out, forecast[:3])
        forecast = solver.Forecast(means, variance, around, forecast.distances)
        *company, twin_knots = _of_twins(twinned, leader, (*memory.company, memory.twin_knots), (0.0,) * 4)
        view = tokens.outlook(forecast, tokens.Company(*company), memory.scale)
        rows = self.tokens(solver.soften(cells), view, memory.cell_maps, memory.table_token)
        readers = _readers(forecast, view, memory.sources.valid, jnp.where(found & ~twinned, leader, -1))

        def layer(rows: Array, inputs: tuple[RowBlock, Array]) -> tuple[Array, None]:
            return inputs[0](rows, readers, inputs[1], _moments_only(memory.sources))[0], None

        rows, _ = jax.lax.scan(layer, rows, (self.blocks, memory.offers))
        rows, read = self.last_block(rows, readers, memory.last_offer, memory.sources)
        shares = read[..., MOMENTS:], single(forecast.means[:, solver.FIRST_KNOT :]), twin_knots
        return Reading(rows, single(view.centre), view.doubt, read[..., 0], *shares, twinned)
