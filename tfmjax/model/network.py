"""The whole model: `read` does all that depends on the context, and `answer` all that depends on a query."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from flax import nnx
from jaxtyping import Array, Float

from tfmjax.model import solver, tokens, twins
from tfmjax.model.cells import BASES, Cells, Columns, embed, rank_codes
from tfmjax.model.config import ModelConfig
from tfmjax.model.context import Context, prepare
from tfmjax.model.covariance import Distances, distances
from tfmjax.model.guide import SURROUNDINGS, Guide
from tfmjax.model.head import Head, Reading
from tfmjax.model.layers import cast, exact_products, side_by_side, single, take
from tfmjax.model.rounds import Progress, draw_samples, run_pilot, run_rounds
from tfmjax.model.rows import MOMENTS, Offer, Readers, RowBlock, Sources, remoteness
from tfmjax.model.solver import Forecast, Solution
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
    solution: Solution | None
    left_out: Forecast
    scale: tokens.Scale
    cell_maps: Array
    table_token: Array
    sources: Sources
    offers: Offer
    last_offer: Offer


def _blank(cells: Cells) -> Forecast:
    """What stands in for the solver when it is off."""
    shapes = (len(cells.bases), solver.FIRST_KNOT + KNOTS), (len(cells.bases), SURROUNDINGS)
    means, around = (jnp.zeros(shape, jnp.float32) for shape in shapes)
    return Forecast(means, jnp.ones(len(means), jnp.float32), around)


def _no_distances(readers: int, sources: Sources) -> Distances:
    ones = jnp.ones((readers, len(sources.valid)), jnp.float32)
    return ones, ones


@exact_products
def _distances_to_peers(solution: Solution | None, rows: int, peers: Sources) -> Distances:
    if solution is None:
        return _no_distances(rows, peers)
    return solver.frozen(distances(solution.sites, take(solution.sites, slice(len(peers.valid))), solution.metric))


def _of_twins(found: Array, leader: Array, fields: tuple[Array, ...], otherwise: tuple) -> list[Array]:
    pairs = zip(fields, otherwise, strict=True)
    return [jnp.where(jnp.expand_dims(found, range(1, rows.ndim)), rows[leader], other) for rows, other in pairs]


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

    def read(self, x: Array, y: Array, categorical: Array) -> Memory:
        """The three stages in one program. `tfmjax.inference` compiles them apart, and picks a precision between."""
        x, y = (jnp.asarray(a, jnp.result_type(float)) for a in (x, y))
        context = prepare(x, y, categorical, jnp.ones_like(y), jnp.full_like(y, jnp.nan), self.config.level_slots)
        return self.absorb(context, run_rounds(draw_samples(context, self.config)) if self.config.solver else None)

    @exact_products
    def _solve(self, context: Context, progress: Progress | None) -> tuple[Array, Solution | None, Forecast, Array]:
        if progress is None:
            return self.steering.read(context), None, _blank(context.cells), jnp.int32(0)
        pilot = run_pilot(context, progress)
        column_tokens, settings = self.steering(context, pilot)
        return column_tokens, *solver.solve(self.guide, context, pilot, settings, column_tokens[0]), pilot.evidence.warp

    def absorb(self, context: Context, progress: Progress | None) -> Memory:
        """Solves for all rows, in the precision of the rounds, and lets them attend to each other."""
        # A query's cells are compared with the context's in full precision, so that only equal ones are twins.
        columns, context = context.columns, cast(context, progress.projection.dtype if progress else jnp.float32)
        column_tokens, solution, forecast, warp = self._solve(context, progress)
        row_noise = solution.metric.variances[3] if solution else jnp.ones((), jnp.float32)
        trend = solution.residuals.trend if solution else jnp.zeros((len(columns.live), BASES), jnp.float32)
        scale = tokens.measure(context, forecast, warp, row_noise)
        forecast = tokens.heed(forecast, context.opinion, scale.warp, scale.trust)
        cell_maps = self.tokens.cell_maps(column_tokens[1:], trend, columns.live)
        table_token = self.tokens.table_token(column_tokens[0], scale)

        view = tokens.outlook(forecast, tokens.other_twins(context, warp), scale)
        known, values = tokens.outcomes(context, forecast, view, scale, warp)
        rows = self.tokens(solver.soften(context.cells), view, cell_maps, table_token) + self.tokens.outcome(known)
        labels, score = jnp.arange(len(rows), dtype=jnp.int32), single(forecast.means[:, 2])
        # The context's order is random, so its first rows are a fair sample for all of them to attend to.
        first = slice(self.config.peers)
        peers = Sources(context.outcomes.valid[first], labels[first], score[first], single(scale.size))
        far = remoteness(_distances_to_peers(solution, len(rows), peers), labels, peers)
        readers = Readers(far, score, single(view.centre))

        def layer(rows: Array, block: RowBlock) -> tuple[Array, Offer]:
            offer = block.offer(rows, values)
            return block(rows, readers, jax.tree.map(lambda field: field[:, first], offer), peers)[0], offer

        rows, offers = jax.lax.scan(layer, rows, self.blocks)
        return Memory(
            columns=columns,
            target=context.target,
            twins=context.twins,
            company=tokens.whole_groups(context, warp),
            twin_knots=single(context.groups.knot),
            solution=solution,
            left_out=forecast,
            scale=scale,
            cell_maps=cell_maps,
            table_token=table_token,
            sources=Sources(context.outcomes.valid, context.twins.leader, score, peers.size),
            offers=offers,
            last_offer=self.last_block.offer(rows, side_by_side(values, context.outcomes.knot)),
        )

    def attend(
        self,
        memory: Memory,
        x: Float[Array, "queries columns"],
        opinion: Float[Array, " queries"] | None = None,
        strangers: Array | bool = False,
    ) -> Reading:
        """Everything but the head. No query affects another.

        With `strangers`, a query does not see its twins, so that context rows can be read as if left out.
        """
        x, dtype = jnp.asarray(x, memory.columns.centre.dtype), memory.scale.size.dtype
        codes = rank_codes(memory.columns.ordered, x)
        cells = cast(embed(memory.columns, x, codes), dtype)
        forecast, apart = _blank(cells), _no_distances(len(x), memory.sources)
        if memory.solution:
            forecast, apart = solver.forecast(self.guide, memory.solution, cells, memory.twins.leads)
        if opinion is not None:
            opinion = (opinion.astype(dtype) - memory.target.centre) / memory.target.scale
            forecast = tokens.heed(forecast, opinion, memory.scale.warp, memory.scale.trust)

        leader, found = twins.find(memory.twins, codes, memory.columns.live)
        twinned = found & jnp.logical_not(strangers)
        forecast = Forecast(*_of_twins(found, leader, memory.left_out, forecast))
        *company, twin_knots = _of_twins(twinned, leader, (*memory.company, memory.twin_knots), (0.0,) * 4)
        view = tokens.outlook(forecast, tokens.Company(*company), memory.scale)
        rows = self.tokens(solver.soften(cells), view, memory.cell_maps, memory.table_token)
        far = remoteness(apart, jnp.where(found & ~twinned, leader, -1), memory.sources)
        readers = Readers(far, single(forecast.means[:, 2]), single(view.centre))

        def layer(rows: Array, inputs: tuple[RowBlock, Offer]) -> tuple[Array, None]:
            return inputs[0](rows, readers, inputs[1], memory.sources)[0], None

        rows, _ = jax.lax.scan(layer, rows, (self.blocks, memory.offers))
        rows, read = self.last_block(rows, readers, memory.last_offer, memory.sources)
        shares = read[..., MOMENTS:], single(forecast.means[:, solver.FIRST_KNOT :]), twin_knots
        return Reading(rows, single(view.centre), view.doubt, read[..., 0], *shares, twinned)
