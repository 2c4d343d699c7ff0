"""Rounds of fixed-point updates that bring the kernel near its greatest marginal likelihood.

Nothing here is learned. A network that set these steps would get no true gradient without differentiating through
every solve, and with a truncated one it drifts until a part of the kernel is switched off.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float

from tfmjax.model import directions
from tfmjax.model.cells import RAMPS, Cells, Columns
from tfmjax.model.config import ModelConfig
from tfmjax.model.context import Context, Groups
from tfmjax.model.covariance import LINEAR, PARTS, Metric, Points, Settings, metric, place
from tfmjax.model.evidence import Evidence, weigh
from tfmjax.model.layers import exact_products, single, take
from tfmjax.model.targets import Target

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


class Samples(NamedTuple):
    """`cells` and `groups` have a leading axis for the rounds."""

    cells: Cells
    groups: Groups
    used: Bool[Array, " rows"]
    columns: Columns
    target: Target


class Progress(NamedTuple):
    """What the sampled rounds have found."""

    settings: Settings
    record: Settings
    products: Float[Array, "2 columns columns"]
    projection: Float[Array, "columns directions"]
    warp: Array
    headroom: Array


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


def draw_samples(context: Context, config: ModelConfig) -> Samples:
    """Successive runs of the leaders, whose order is random."""
    leaders, size = context.twins.leads.sum().astype(jnp.int32), min(len(context.twins.leads), config.sample_rows)
    rows = jnp.arange(config.sampled_rounds * size, dtype=jnp.int32).reshape(-1, size)
    # Unlike the context, the samples have one shape for tables of any length, and share one compiled program.
    columns = context.columns._replace(ordered=context.columns.ordered[:, :0])
    return Samples(*take((context.cells, context.groups), rows % leaders), rows[0] < leaders, columns, context.target)


@exact_products
def run_rounds(samples: Samples) -> Progress:
    """One solve and one update for each sample."""
    columns, used = samples.columns, samples.used

    def one_round(state: Progress, sample: tuple[Cells, Groups, Array]) -> tuple[Progress, None]:
        cells, groups, number = sample
        points, trial = place(cells, state.projection), metric(state.settings, columns)
        # An exact sum of skewed columns looks best warped until its weights have been found.
        evidence = weigh(points, groups, used, trial, columns, samples.target, may_warp=number >= 2)
        products = directions.outer_products(evidence.slopes, cells, used, state.projection, columns)
        products = 0.3 * state.products + 0.7 * products
        news = jax.tree.map(significance, evidence.fit, evidence.complexity)
        record = jax.tree.map(lambda old, new: 0.6 * old + 0.4 * new, state.record, news)
        projection = directions.project(products, cells, used)
        return Progress(
            advance(state.settings, evidence), record, products, projection, evidence.warp, evidence.headroom
        ), None

    width, dtype, settings = len(columns.live), samples.cells.bases.dtype, first_settings(columns.live)
    zeros = jnp.zeros((2, width, width), dtype), jnp.zeros((width, 2 * width), dtype)
    state = Progress(settings, jax.tree.map(jnp.zeros_like, settings), *zeros, jnp.int32(0), jnp.float32(0))
    numbers = jnp.arange(len(samples.cells.bases), dtype=jnp.int32)
    return jax.lax.scan(one_round, state, (samples.cells, samples.groups, numbers))[0]


def run_pilot(context: Context, progress: Progress) -> Pilot:
    points, trial = place(context.cells, progress.projection), metric(progress.settings, context.columns)
    leads, may_warp = context.twins.leads, jnp.array(True)
    evidence = weigh(points, context.groups, leads, trial, context.columns, context.target, may_warp)
    return Pilot(progress.settings, trial, progress.projection, points, evidence, progress.record)
