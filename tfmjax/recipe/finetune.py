"""Fine-tuning of the head, on cached outputs of the solver and the row attention."""

import functools
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jaxtyping import Array

from tfmjax.inference.context import ReadContext, solver_precision
from tfmjax.inference.shapes import EXACT_ROWS
from tfmjax.model.head import Head, Reading
from tfmjax.model.layers import take
from tfmjax.model.targets import Knots
from tfmjax.model.tokens import Scale
from tfmjax.recipe.settings import RecipeSettings
from tfmjax.scores import crps

CHECKS = 6
JUDGES = 256
_BATCH = 32


class Examples(NamedTuple):
    """Padded to one size, so that all tables share one compiled loop."""

    reading: Reading
    y: Array
    rows: Array


def examples(context: ReadContext, x: np.ndarray, y: np.ndarray, size: int, *, strangers: bool) -> Examples:
    reading = take(context.readings(x, strangers=strangers), np.arange(size) % len(y))
    standardised = np.nan_to_num(context.frame.targets(y, size)).astype(np.float32)
    return Examples(reading, jnp.asarray(standardised), jnp.asarray(len(y), jnp.int32))


@functools.partial(jax.jit, static_argnames="steps")
def _descend(
    head: Head, train: Examples, judges: Examples, table: tuple[Scale, Knots], rate: Array, seed: Array, steps: int
) -> tuple[Head, Array]:
    """The head at each check, stacked, and the judges' scores under each. The first is the head as given."""
    optimiser = optax.chain(optax.zero_nans(), optax.clip_by_global_norm(1.0), optax.adam(1.0, b2=0.99))

    def scores(head: Head, reading: Reading, y: Array) -> Array:
        return crps(head(reading, *table), y) / table[0].size.astype(jnp.float32)

    def step(state: tuple[Head, optax.OptState], number: Array) -> tuple[tuple[Head, optax.OptState], None]:
        rows = jax.random.randint(jax.random.fold_in(jax.random.key(seed), number), (_BATCH,), 0, train.rows)
        batch = take((train.reading, train.y), rows)
        moves, memory = optimiser.update(jax.grad(lambda head: scores(head, *batch).mean())(state[0]), state[1])
        pace = (rate * jnp.clip(jnp.minimum((number + 1) / 20, 1 - number / steps), 0, 1)).astype(jnp.float32)
        return (jax.tree.map(lambda weight, move: weight + pace * move, state[0], moves), memory), None

    def stretch(state: tuple[Head, optax.OptState], check: Array) -> tuple[tuple[Head, optax.OptState], tuple]:
        start, stop = (jnp.maximum(index, 0) * steps // CHECKS for index in (check - 1, check))
        state = jax.lax.fori_loop(start, stop, lambda number, state: step(state, number)[0], state)
        return state, (state[0], scores(state[0], judges.reading, judges.y))

    return jax.lax.scan(stretch, (head, optimiser.init(head)), jnp.arange(CHECKS + 1))[1]


def finetune(
    context: ReadContext,
    train: tuple[np.ndarray, np.ndarray],
    judges: tuple[np.ndarray, np.ndarray],
    settings: RecipeSettings,
) -> tuple[list[Head], np.ndarray]:
    """The head at each check, and `[checks, judges]` scores. Training rows are read as if left out."""
    batches = examples(context, *train, EXACT_ROWS, strangers=True), examples(context, *judges, JUDGES, strangers=False)
    table = context.memory.scale, context.memory.target.knots
    rate, seed = np.float32(settings.finetune_rate), np.uint32(settings.random_state)
    with solver_precision():
        heads, scores = jax.device_get(
            _descend(context.model.head, *batches, table, rate, seed, settings.finetune_steps)
        )
    checks = [jax.tree.map(lambda stacked, check=check: stacked[check], heads) for check in range(CHECKS + 1)]
    return checks, scores[:, : len(judges[1])].astype(float)
