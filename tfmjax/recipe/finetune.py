"""Fine-tuning of the head, on cached outputs of the GP and the row attention."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array

from tfmjax.inference.compiling import Program
from tfmjax.inference.exact import Expert, gp_precision
from tfmjax.inference.shapes import EXACT_ROWS
from tfmjax.model.arrays import take
from tfmjax.model.errors import ErrorScale
from tfmjax.model.head import Head, HeadInputs
from tfmjax.model.targets import Knots
from tfmjax.recipe.settings import RecipeSettings
from tfmjax.scores import crps

CHECKS = 6
STOPPING_ROWS = 256
_BATCH = 32


class Examples(NamedTuple):
    """Padded to one size, so that all tables share one compiled loop."""

    inputs: HeadInputs
    y: Any
    rows: Any


def examples(expert: Expert, x: np.ndarray, y: np.ndarray, size: int, *, leave_out: bool) -> Examples:
    inputs = take(expert.decode(x, leave_out=leave_out), np.arange(size) % len(y))
    standardised = np.nan_to_num(expert.scaling.targets(y, size)).astype(np.float32)
    return Examples(inputs, standardised, np.int32(len(y)))


@Program
def _descend(
    head: Head,
    train: Examples,
    stopping: Examples,
    table: tuple[ErrorScale, Knots],
    rate: Array,
    seed: Array,
    steps: Array,
) -> tuple[Head, Array]:
    """The head at each check, stacked, and the early-stopping rows' scores under each. The first is untouched."""
    import optax  # It is slow to import, and a program from the cache needs none of it.

    optimiser = optax.chain(optax.zero_nans(), optax.clip_by_global_norm(1.0), optax.adam(1.0, b2=0.99))

    def scores(head: Head, inputs: HeadInputs, y: Array) -> Array:
        return crps(head(inputs, *table), y) / table[0].size.astype(jnp.float32)

    def step(state: tuple[Head, Any], number: Array) -> tuple[tuple[Head, Any], None]:
        rows = jax.random.randint(jax.random.fold_in(jax.random.key(seed), number), (_BATCH,), 0, train.rows)
        batch = take((train.inputs, train.y), rows)
        moves, memory = optimiser.update(jax.grad(lambda head: scores(head, *batch).mean())(state[0]), state[1])
        pace = (rate * jnp.clip(jnp.minimum((number + 1) / 20, 1 - number / steps), 0, 1)).astype(jnp.float32)
        return (jax.tree.map(lambda weight, move: weight + pace * move, state[0], moves), memory), None

    def interval(state: tuple[Head, Any], check: Array) -> tuple[tuple[Head, Any], tuple]:
        start, stop = (jnp.maximum(index, 0) * steps // CHECKS for index in (check - 1, check))
        state = jax.lax.fori_loop(start, stop, lambda number, state: step(state, number)[0], state)
        return state, (state[0], scores(state[0], stopping.inputs, stopping.y))

    return jax.lax.scan(interval, (head, optimiser.init(head)), jnp.arange(CHECKS + 1))[1]


def finetune(
    expert: Expert,
    train: tuple[np.ndarray, np.ndarray],
    stopping: tuple[np.ndarray, np.ndarray],
    settings: RecipeSettings,
) -> tuple[list[Head], np.ndarray]:
    """The head at each check, and `[checks, stopping]` scores. Training rows do not see their own targets."""
    batches = (
        examples(expert, *train, EXACT_ROWS, leave_out=True),
        examples(expert, *stopping, STOPPING_ROWS, leave_out=False),
    )
    table = expert.cache.gp.scale, expert.cache.target.knots
    rate, seed = np.float32(settings.finetune_rate), np.uint32(settings.random_state)
    with gp_precision():
        heads, scores = jax.device_get(
            _descend(expert.model.head, *batches, table, rate, seed, np.int32(settings.finetune_steps))
        )
    checks = [jax.tree.map(lambda stacked, check=check: stacked[check], heads) for check in range(CHECKS + 1)]
    return checks, scores[:, : len(stopping[1])].astype(float)
