"""Fixed-point updates that bring the hyperparameters near their greatest marginal likelihood.

Nothing here is learned. A network that set these steps would get no true gradient without differentiating through
every solve, and with a truncated one it drifts until a part of the kernel is switched off.
"""

from typing import NamedTuple

import jax
from jaxtyping import Array, Bool, Float

from tfmjax.model.arrays import exact_products, single, take
from tfmjax.model.backend import scan, xp
from tfmjax.model.context import Context, Groups
from tfmjax.model.features import RAMPS, Columns, Features
from tfmjax.model.gp import projections
from tfmjax.model.gp.kernel import LINEAR, PARTS, Hyperparameters, Inputs, Kernel, make_inputs, make_kernel
from tfmjax.model.gp.marginal_likelihood import Evidence, evaluate
from tfmjax.model.targets import Target

# Each step is damped, since all hyperparameters move at once and each sees another sample.
_RATES = Hyperparameters(columns=0.75, projections=0.5, variances=0.9)  # type: ignore[arg-type]
FLOOR = 0.02  # in degrees of freedom
_PRODUCTS_RATE, _SIGNIFICANCE_RATE = 0.7, 0.4  # the newest sample's share in these running means
# In logs. On a noiseless table the amplitude shrinks the signal along with the noise, and the steps must outrun it.
_MOST_SHRINKAGE = 3
_UNWARPED_UPDATES = 2  # An exact sum of skewed columns looks best warped until its weights have been found.
# For each part, in the order of the bases: z-scores lead in the smooth and linear parts, and ramps in the rough one.
_INITIAL_COLUMN = (
    (-0.5, -1.0, -2.8, *[-2.6] * RAMPS, -1.8, -1.5),
    (-1.8, -1.5, -2.0, *[-1.9] * RAMPS, -1.8, -1.0),
    (-0.9, -1.4, -2.3, *[-2.6] * RAMPS, -2.0, -1.0),
)
_INITIAL_PROJECTIONS = ((-1.5, -1.8), (-2.2, -2.2), (-3, -3))
_INITIAL_VARIANCES = (0, -1.2, -3.7, -2.2)


class Samples(NamedTuple):
    """`features` and `groups` have a leading axis for the updates."""

    features: Features
    groups: Groups
    used: Bool[Array, " rows"]
    columns: Columns
    target: Target


class UpdateState(NamedTuple):
    hyperparameters: Hyperparameters
    significance: Hyperparameters  # a running mean
    products: Float[Array, "2 columns columns"]
    projection: Float[Array, "columns directions"]
    warp: Array
    headroom: Array
    log_error: Array
    done: Array  # the number of updates so far


class FirstStage(NamedTuple):
    """The GP on all rows, under the hyperparameters that the updates found."""

    state: UpdateState
    kernel: Kernel
    inputs: Inputs
    evidence: Evidence


def log_ratio(fit: Array, complexity: Array, floor: float = FLOOR) -> Array:
    """MacKay's (1992) update. The floor holds back a hyperparameter that the rows say little about."""
    return xp.clip(xp.log((xp.maximum(fit, 0) + floor) / (xp.maximum(complexity, 0) + floor)), -3, 3)


def significance(fit: Array, complexity: Array) -> Array:
    return xp.arcsinh((xp.maximum(fit, 0) - xp.maximum(complexity, 0)) / xp.sqrt(xp.maximum(complexity, 0) + 0.1))


def initial_hyperparameters(live: Array) -> Hyperparameters:
    column = xp.array(_INITIAL_COLUMN, xp.float32) - xp.log(single(xp.maximum(live.sum(), 1))) / 2
    rest = (xp.array(values, xp.float32) for values in (_INITIAL_PROJECTIONS, _INITIAL_VARIANCES))
    return Hyperparameters(xp.repeat(column[:, None], len(live), axis=1), *rest)


def bounded(logs: Hyperparameters) -> Hyperparameters:
    columns, projected, variances = logs
    return Hyperparameters(xp.clip(columns, -12, 3), xp.clip(projected, -12, 3), xp.clip(variances, -24, 9))


def update(logs: Hyperparameters, evidence: Evidence, floor: float = FLOOR) -> Hyperparameters:
    """Folding the best amplitude into the hyperparameters keeps them in the target's units."""
    steps = jax.tree.map(
        lambda rate, fit, cost: rate * log_ratio(fit, cost, floor), _RATES, evidence.fit, evidence.complexity
    )
    amplitude = xp.maximum(xp.log(evidence.amplitude), -_MOST_SHRINKAGE)
    linear = xp.where(xp.arange(PARTS) == LINEAR, amplitude / 2, 0)
    rescale = Hyperparameters(linear[:, None, None], linear[:, None], amplitude)
    return bounded(jax.tree.map(lambda now, step, scale: now + step + scale, logs, steps, rescale))


def draw_samples(context: Context, samples: int, size: int) -> Samples:
    """Successive runs of the distinct rows, whose order is random."""
    distinct = context.duplicates.distinct
    count, size = distinct.sum().astype(xp.int32), min(len(distinct), size)
    rows = xp.arange(samples * size, dtype=xp.int32).reshape(-1, size)
    # Unlike the context, the samples have one shape for tables of any length, and share one compiled program.
    columns = context.columns._replace(ordered=context.columns.ordered[:, :0])
    return Samples(*take((context.features, context.groups), rows % count), rows[0] < count, columns, context.target)


@exact_products
def run_updates(samples: Samples, state: UpdateState | None = None, floor: float = FLOOR) -> UpdateState:
    """One solve and one update for each sample, from `state` or from the initial hyperparameters."""
    columns, used = samples.columns, samples.used

    def step(state: UpdateState, sample: tuple[Features, Groups]) -> tuple[UpdateState, None]:
        features, groups = sample
        inputs, kernel = make_inputs(features, state.projection), make_kernel(state.hyperparameters, columns)
        evidence = evaluate(inputs, groups, used, kernel, columns, samples.target, state.done >= _UNWARPED_UPDATES)
        products = projections.outer_products(evidence.slopes, features, used, state.projection, columns)
        products = (1 - _PRODUCTS_RATE) * state.products + _PRODUCTS_RATE * products
        news = jax.tree.map(significance, evidence.fit, evidence.complexity)
        running = jax.tree.map(
            lambda a, b: (1 - _SIGNIFICANCE_RATE) * a + _SIGNIFICANCE_RATE * b, state.significance, news
        )
        logs, projection = update(state.hyperparameters, evidence, floor), projections.project(products, features, used)
        found = evidence.warp, evidence.headroom, evidence.log_error
        return UpdateState(logs, running, products, projection, *found, state.done + 1), None

    width, dtype, logs = len(columns.live), samples.features.bases.dtype, initial_hyperparameters(columns.live)
    zeros = xp.zeros((2, width, width), dtype), xp.zeros((width, 2 * width), dtype)
    first = UpdateState(
        logs, jax.tree.map(xp.zeros_like, logs), *zeros, xp.int32(0), xp.float32(0), xp.float32(0), xp.int32(0)
    )
    state = (
        state._replace(products=state.products.astype(dtype), projection=state.projection.astype(dtype))
        if state
        else first
    )
    return scan(step, state, (samples.features, samples.groups))[0]


def fit_first_stage(context: Context, state: UpdateState) -> FirstStage:
    inputs, kernel = (
        make_inputs(context.features, state.projection),
        make_kernel(state.hyperparameters, context.columns),
    )
    used, may_warp = context.duplicates.distinct, xp.array(True)
    evidence = evaluate(inputs, context.groups, used, kernel, context.columns, context.target, may_warp)
    return FirstStage(state, kernel, inputs, evidence)
