"""Rounds of fixed-point updates that bring the kernel near its greatest marginal likelihood.

Nothing here is learned. A network that set these steps would get no true gradient without differentiating through
every solve, and with a truncated one it drifts until a part of the kernel is switched off.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from tfmjax.model import directions
from tfmjax.model.cells import RAMPS
from tfmjax.model.config import ModelConfig
from tfmjax.model.context import Context
from tfmjax.model.covariance import LINEAR, PARTS, Metric, Points, Settings, metric, place
from tfmjax.model.evidence import Evidence, weigh
from tfmjax.model.layers import single

_RATES = Settings(columns=0.75, projections=0.5, variances=0.9)  # type: ignore[arg-type]
_FIRST_WEIGHTS = (
    (-0.5, -1.0, -2.8, *[-2.6] * RAMPS, -1.8, -1.5),
    (-1.8, -1.5, -2.0, *[-1.9] * RAMPS, -1.8, -1.0),
    (-0.9, -1.4, -2.3, *[-2.6] * RAMPS, -2.0, -1.0),
)


class Pilot(NamedTuple):
    """The last round, which solves for all rows."""

    settings: Settings
    metric: Metric
    projection: Float[Array, "columns directions"]
    points: Points
    evidence: Evidence
    record: Settings  # each setting's significance in the earlier rounds, the later of which weigh more


class _State(NamedTuple):
    settings: Settings
    record: Settings
    products: Float[Array, "2 columns columns"]
    projection: Float[Array, "columns directions"]


def log_ratio(fit: Array, complexity: Array, floor: float = 0.02) -> Array:
    """MacKay's (1992) update. The floor holds back a setting that the rows say little about."""
    return jnp.clip(jnp.log((jnp.maximum(fit, 0) + floor) / (jnp.maximum(complexity, 0) + floor)), -3, 3)


def significance(fit: Array, complexity: Array) -> Array:
    return jnp.arcsinh((jnp.maximum(fit, 0) - jnp.maximum(complexity, 0)) / jnp.sqrt(jnp.maximum(complexity, 0) + 0.1))


def first_settings(live: Array) -> Settings:
    weights = jnp.array(_FIRST_WEIGHTS, jnp.float32) - jnp.log(single(jnp.maximum(live.sum(), 1))) / 2
    projections = jnp.array([[-1.5, -1.8], [-2.2, -2.2], [-3, -3]], jnp.float32)
    variances = jnp.array([0, -1.2, -3.7, -2.2], jnp.float32)
    return Settings(jnp.repeat(weights[:, None], len(live), axis=1), projections, variances)


def bounded(settings: Settings) -> Settings:
    columns, projections, variances = settings
    return Settings(jnp.clip(columns, -12, 3), jnp.clip(projections, -12, 3), jnp.clip(variances, -24, 9))


def advance(settings: Settings, evidence: Evidence) -> Settings:
    """One update. Folding the best amplitude into the settings keeps them in the target's units."""
    steps = jax.tree.map(lambda rate, *halves: rate * log_ratio(*halves), _RATES, evidence.fit, evidence.complexity)
    amplitude = jnp.log(evidence.amplitude)
    linear = jnp.where(jnp.arange(PARTS) == LINEAR, amplitude / 2, 0)
    rescale = Settings(linear[:, None, None], linear[:, None], amplitude)
    return bounded(jax.tree.map(lambda now, step, scale: now + step + scale, settings, steps, rescale))


def run_rounds(context: Context, config: ModelConfig) -> Pilot:
    """Early rounds each solve for another sample of the rows; the last solves for all."""
    columns, leaders = context.columns, context.twins.leads.sum().astype(jnp.int32)
    sample = jnp.arange(min(len(context.twins.leads), config.sample_rows), dtype=jnp.int32)

    def solve(state: _State, rows: Array | slice, used: Array, may_warp: Array) -> Pilot:
        cells, groups = jax.tree.map(lambda field: field[rows], (context.cells, context.groups))
        points, trial = place(cells, state.projection), metric(state.settings, columns)
        evidence = weigh(points, groups, used, trial, columns, context.target, may_warp)
        return Pilot(state.settings, trial, state.projection, points, evidence, state.record)

    def sampled_round(state: _State, number: Array) -> tuple[_State, None]:
        rows, used = (number * len(sample) + sample) % leaders, sample < leaders
        # An exact sum of skewed columns looks best warped until its weights have been found.
        evidence = solve(state, rows, used, may_warp=number >= 2).evidence
        cells = jax.tree.map(lambda field: field[rows], context.cells)
        products = directions.outer_products(evidence.slopes, cells, used, state.projection, columns)
        products = 0.3 * state.products + 0.7 * products
        news = jax.tree.map(significance, evidence.fit, evidence.complexity)
        record = jax.tree.map(lambda old, new: 0.6 * old + 0.4 * new, state.record, news)
        return _State(
            advance(state.settings, evidence), record, products, directions.project(products, cells, used)
        ), None

    width, dtype, settings = len(columns.live), context.cells.bases.dtype, first_settings(columns.live)
    zeros = jnp.zeros((2, width, width), dtype), jnp.zeros((width, 2 * width), dtype)
    state = _State(settings, jax.tree.map(jnp.zeros_like, settings), *zeros)
    state, _ = jax.lax.scan(sampled_round, state, jnp.arange(config.sampled_rounds, dtype=jnp.int32))
    return solve(state, slice(None), context.twins.leads, may_warp=jnp.array(True))
