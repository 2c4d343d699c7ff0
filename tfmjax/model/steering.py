"""Column attention: a learned optimiser that sets the kernel, in rounds, from the evidence of trial solves."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from flax import nnx
from jaxtyping import Array, Float

from tfmjax.model import directions
from tfmjax.model.cells import COLUMN_SUMMARY, RAMPS
from tfmjax.model.config import ModelConfig
from tfmjax.model.context import TABLE_SUMMARY, Context
from tfmjax.model.covariance import LINEAR, PARTS, WEIGHTS, Metric, Points, Settings, metric, place
from tfmjax.model.evidence import QUALITY, Evidence, weigh
from tfmjax.model.layers import HEADS, MLP, Dense, normalise, single

_VIEWS = 5
_TABLE_SETTINGS = 2 * PARTS + 4
_STEPS = _TABLE_SETTINGS - 1
_FIRST_WEIGHTS = (
    (-0.5, -1.0, -2.8, *[-2.6] * RAMPS, -1.8, -1.5),
    (-1.8, -1.5, -2.0, *[-1.9] * RAMPS, -1.8, -1.0),
    (-0.9, -1.4, -2.3, *[-2.6] * RAMPS, -2.0, -1.0),
)


class State(NamedTuple):
    tokens: Float[Array, "1+columns width"]  # the first stands for the whole table
    settings: Settings
    products: Float[Array, "2 columns columns"]
    projection: Float[Array, "columns directions"]


class Pilot(NamedTuple):
    """The last round, which solves for all rows."""

    points: Points
    metric: Metric
    evidence: Evidence


class ColumnBlock(nnx.Module):
    def __init__(self, width: int, rngs: nnx.Rngs, stack: tuple[int, ...]):
        self.project = Dense(width, 3 * width, rngs, stack=stack)
        self.merge = Dense(width, width, rngs, gain=0.3, stack=stack)
        self.mlp = MLP(width, 3 * width, width, rngs, gain=0.3, stack=stack)

    def __call__(self, tokens: Array, mask: Array) -> Array:
        query, key, value = jnp.split(self.project(normalise(tokens)).reshape(len(tokens), HEADS, -1), 3, axis=-1)
        read = jax.nn.dot_product_attention(query, key, value, mask=mask[None, None, None])
        tokens = tokens + self.merge(read.reshape(len(tokens), -1))
        return tokens + self.mlp(normalise(tokens))


def _view(fit: Array, complexity: Array, value: Array) -> Array:
    """A setting's evidence, as the network reads it. The first view is the classic fixed-point update."""
    fit, complexity = jnp.maximum(fit, 0), jnp.maximum(complexity, 0)
    ratios = [jnp.clip(jnp.log((fit + floor) / (complexity + floor)), -3, 3) for floor in (0.02, 1e-7)]
    significance = jnp.arcsinh((fit - complexity) / jnp.sqrt(complexity + 0.1))
    return jnp.stack([ratios[0], ratios[1] / 2, significance, jnp.log(complexity + 1e-3) / 3, value / 4], axis=-1)


class Steering(nnx.Module):
    def __init__(self, config: ModelConfig, rngs: nnx.Rngs):
        width = config.column_width
        self.table = MLP(TABLE_SUMMARY, 2 * width, width, rngs)
        self.column = MLP(COLUMN_SUMMARY, 2 * width, width, rngs)
        self.blocks = ColumnBlock(width, rngs, (config.column_depth,))
        self.start = Dense(width, PARTS * WEIGHTS, rngs, gain=0.05)
        self.column_evidence = MLP(_VIEWS * PARTS * WEIGHTS, 2 * width, width, rngs, gain=0.5)
        self.table_evidence = MLP(_VIEWS * (_TABLE_SETTINGS + PARTS) + QUALITY, 2 * width, width, rngs, gain=0.5)
        self.clock = Dense(4, width, rngs, gain=0.5)
        self.column_step = Dense(width, 2 * PARTS * WEIGHTS, rngs, gain=0.03)
        self.table_step = Dense(width, 2 * _STEPS + PARTS, rngs, gain=0.03)

    def introduce(self, context: Context) -> Array:
        return jnp.concatenate([self.table(context.table_summary[None]), self.column(context.column_summary)])

    def attend(self, tokens: Array, context: Context) -> Array:
        mask = jnp.pad(context.columns.live, (1, 0), constant_values=True)
        return normalise(jax.lax.scan(lambda x, block: (block(x, mask), None), tokens, self.blocks)[0])

    def _begin(self, introduction: Array, context: Context) -> State:
        width, dtype = len(context.columns.live), context.cells.bases.dtype
        first = jnp.array(_FIRST_WEIGHTS, jnp.float32) - jnp.log(single(jnp.maximum(context.columns.live.sum(), 1))) / 2
        weights = first[:, None] + self.start(normalise(introduction[1:])).reshape(width, PARTS, -1).swapaxes(0, 1)
        projections = jnp.array([[-1.5, -1.8], [-2.2, -2.2], [-3, -3]], jnp.float32)
        settings = Settings(weights, projections, jnp.array([-0.3, -1.5, -3.7, -2.2], jnp.float32))
        zeros = jnp.zeros((2, width, width), dtype)
        return State(jnp.zeros_like(introduction), settings, zeros, jnp.zeros((width, 2 * width), dtype))

    def _update(self, state: State, evidence: Evidence, news: Array, context: Context) -> State:
        now, live = state.settings, context.columns.live
        views = jax.tree.map(_view, evidence.fit, evidence.complexity, jax.lax.stop_gradient(now))
        fit, cost = (half.columns.sum((1, 2)) for half in (evidence.fit, evidence.complexity))
        table_view = jnp.concatenate([views.projections.reshape(-1, _VIEWS), views.variances])
        seen = [table_view.ravel(), _view(fit, cost, jnp.zeros_like(fit)).ravel(), evidence.quality]
        column_view = views.columns.swapaxes(0, 1).reshape(len(live), -1)
        read = jnp.concatenate([self.table_evidence(jnp.concatenate(seen)[None]), self.column_evidence(column_view)])
        tokens = self.attend(state.tokens + news + read, context)

        rate, shift = self.column_step(tokens[1:]).reshape(len(live), 2, PARTS, -1).transpose(1, 2, 0, 3)
        table_rate, table_shift, part_shift = jnp.split(self.table_step(tokens[0]), [_STEPS, 2 * _STEPS])
        # The network sets only the level of the noise. How much of it twins share is a fact for the evidence alone.
        noises = jax.lax.stop_gradient(now.variances[2:])
        division = 0.9 * views.variances[2:, 0]
        level = jax.nn.logsumexp(noises + division) - jax.nn.logsumexp(noises)
        usual_rate = jnp.array([0.5] * 2 * PARTS + [0.9, 0.9, 1], jnp.float32)
        step = (usual_rate + table_rate) * jnp.append(table_view[:-2, 0], level) + 0.5 * table_shift
        step = jnp.concatenate([step[:-1], step[-1] + division - level])
        # Folding the amplitude into the settings keeps them in the target's units.
        amplitude = jnp.log(evidence.amplitude)
        rescale = jnp.where(jnp.arange(PARTS) == LINEAR, amplitude / 2, 0)[:, None]
        weights = now.columns + (0.55 + rate) * views.columns[..., 0] + 0.3 * (shift + part_shift[:, None, None])
        settings = Settings(
            jnp.clip(weights + rescale[..., None], -12, 3),
            jnp.clip(now.projections + step[: 2 * PARTS].reshape(PARTS, 2) + rescale, -12, 3),
            jnp.clip(now.variances + step[2 * PARTS :] + amplitude, -24, 9),
        )
        return state._replace(tokens=tokens, settings=settings)

    def __call__(self, context: Context, config: ModelConfig) -> tuple[State, Pilot]:
        """Early rounds each solve for another sample of the rows; the last solves for all."""
        introduction, leaders = self.introduce(context), context.twins.leads.sum().astype(jnp.int32)
        size, rounds = min(len(context.twins.leads), config.sample_rows), config.sampled_rounds

        def solve(state: State, number: Array, rows: Array | slice, used: Array) -> tuple[State, Pilot]:
            cells, groups = jax.tree.map(lambda field: field[rows], (context.cells, context.groups))
            # The rounds are an optimiser: the gradient reaches each step that they take, but not its evidence.
            points, trial = (
                place(cells, state.projection),
                metric(jax.lax.stop_gradient(state.settings), context.columns),
            )
            evidence = weigh(points, groups, used, trial, context.columns, context.target.warps, number >= 2)
            seen, left = single(used.sum()), single(rounds - number)
            clock = jnp.stack([2 / (left + 1), left / 4, jnp.log(seen / single(leaders)), single(number == 0)])
            state = self._update(state, evidence, introduction + self.clock(clock[None]), context)
            return state, Pilot(points, trial, evidence)

        def sampled_round(state: State, number: Array) -> tuple[State, None]:
            place = jnp.arange(size, dtype=jnp.int32)
            rows, used = (number * size + place) % leaders, place < leaders
            state, (_, _, evidence) = solve(state, number, rows, used)
            cells = jax.tree.map(lambda field: field[rows], context.cells)
            products = directions.outer_products(evidence.slopes, cells, used, state.projection, context.columns)
            products = 0.3 * state.products + 0.7 * products
            return state._replace(products=products, projection=directions.project(products, cells, used)), None

        numbers = jnp.arange(rounds, dtype=jnp.int32)
        state, _ = jax.lax.scan(sampled_round, self._begin(introduction, context), numbers)
        return solve(state, jnp.int32(rounds), slice(None), context.twins.leads)
