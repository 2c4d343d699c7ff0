"""Fine-tuning of the head, on cached outputs of the GP and the row attention."""

import itertools
from collections.abc import Iterator
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jaxtyping import Array

from tfmjax.inference.compiling import Program, gp_precision
from tfmjax.inference.exact import Expert
from tfmjax.inference.shapes import EXACT_ROWS
from tfmjax.model.arrays import cast, single, take
from tfmjax.model.errors import ErrorScale
from tfmjax.model.head import Head, HeadInputs
from tfmjax.model.targets import Knots
from tfmjax.recipe.settings import RecipeSettings
from tfmjax.scores import crps

CHECKS = 6
STOPPING_ROWS = 256
_BATCH = 32
_WARMUP = 20
_OPTIMISER = optax.chain(optax.zero_nans(), optax.clip_by_global_norm(1.0), optax.adam(1.0, b2=0.99))


class Examples(NamedTuple):
    """Padded to one size, so that all tables share one compiled loop."""

    inputs: HeadInputs
    y: Any
    rows: Any


class Plan(NamedTuple):
    """Which of all the steps to take now. These are run-time values, so that all settings share one program."""

    start: Any
    stop: Any
    steps: Any
    rate: Any
    seed: Any


def examples(expert: Expert, x: np.ndarray, y: np.ndarray, size: int, *, leave_out: bool) -> Examples:
    inputs = take(expert.decode(x, leave_out=leave_out), np.arange(size) % len(y))
    standardised = np.nan_to_num(expert.scaling.targets(y, size)).astype(np.float32)
    return Examples(inputs, standardised, np.int32(len(y)))


@Program
def _descend(
    head: Head, moments: Any, train: Examples, stopping: Examples, table: tuple[ErrorScale, Knots], plan: Plan
) -> tuple[Head, Any, Array]:
    """The head and Adam's state after the plan's steps, and the early-stopping rows' scores under that head."""

    def scores(head: Head, inputs: HeadInputs, y: Array) -> Array:
        return crps(head(inputs, *table), y) / table[0].size.astype(jnp.float32)

    def step(number: Array, state: tuple[Head, Any]) -> tuple[Head, Any]:
        head, moments = state
        rows = jax.random.randint(jax.random.fold_in(jax.random.key(plan.seed), number), (_BATCH,), 0, train.rows)
        batch = take((train.inputs, train.y), rows)
        moves, moments = _OPTIMISER.update(jax.grad(lambda head: scores(head, *batch).mean())(head), moments)
        rate = single(plan.rate * jnp.clip(jnp.minimum((number + 1) / _WARMUP, 1 - number / plan.steps), 0, 1))
        return optax.tree.add_scale(head, rate, moves), moments

    head, moments = jax.lax.fori_loop(plan.start, plan.stop, step, (head, moments))
    return head, moments, scores(head, stopping.inputs, stopping.y)


def finetune(
    expert: Expert,
    train: tuple[np.ndarray, np.ndarray],
    stopping: tuple[np.ndarray, np.ndarray],
    settings: RecipeSettings,
) -> Iterator[tuple[Head, np.ndarray]]:
    """The head as given and then at each check, with the early-stopping rows' scores. It trains only when asked to.

    Training rows do not see their own targets.
    """
    batches = (
        examples(expert, *train, EXACT_ROWS, leave_out=True),
        examples(expert, *stopping, STOPPING_ROWS, leave_out=False),
    )
    head, table = (
        expert.model.head,
        cast(jax.device_get((expert.cache.gp.scale, expert.cache.target.knots)), np.float32),
    )
    moments = jax.tree.map(lambda each: np.zeros(each.shape, each.dtype), jax.eval_shape(_OPTIMISER.init, head))
    ends = np.int32([0, *(np.arange(CHECKS + 1) * settings.finetune_steps // CHECKS)])
    for start, stop in itertools.pairwise(ends):
        plan = Plan(start, stop, ends[-1], np.float32(settings.finetune_rate), np.uint32(settings.random_state))
        with gp_precision():
            head, moments, scores = _descend(head, moments, *batches, table, plan)
        yield jax.device_get(head), np.asarray(scores, float)[: len(stopping[1])]
