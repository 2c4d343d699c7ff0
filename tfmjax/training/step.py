"""One training step, as three pure functions: draw a batch, take its gradient, update the weights.

They are compiled apart (see `programs`) so that synthetic and real batches share a gradient program, and all shapes
share the update. `draw` and `gradient` are written for one device's share of the batch, inside a `shard_map`.
"""

from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
import optax
from jax.typing import ArrayLike
from jaxtyping import Array, Bool, Float, Int, PRNGKeyArray

from tfmjax.checkpoint import Params
from tfmjax.table import Table
from tfmjax.training.learner import Losses
from tfmjax.training.optimizer import matrices

AXIS = "tables"


class State(NamedTuple):
    params: Params
    average: Params
    initial: Params
    optimizer: optax.OptState


class Gradient(NamedTuple):
    """Sums over tables, so that gradients from several devices or batches simply add."""

    loss: Float[Array, ""]
    params: Params
    tables: Float[Array, ""]


class Rates(NamedTuple):
    """Passed at run time, so that runs that differ only in these share their compiled programs."""

    learning_rate: ArrayLike
    weight_decay: ArrayLike
    l2_penalty: ArrayLike
    clip_norm: ArrayLike
    average_weight: ArrayLike


def start(optimizer: optax.GradientTransformation, params: Params) -> State:
    # The state is donated, so no two of its fields may share a buffer.
    current, average, initial = (jax.tree.map(jnp.copy, params) for _ in range(3))
    return State(current, average, initial, optimizer.init(params))


def draw(prior: Callable[[PRNGKeyArray], Table], seed: Array, batch: Array, indices: Int[Array, " tables"]) -> Table:
    """A table depends on the seed, the batch's number and its own index, and not on the device that draws it."""
    key = jax.random.fold_in(jax.random.key(seed), batch)
    return jax.vmap(lambda index: prior(jax.random.fold_in(key, index)))(indices)


def gradient(losses: Losses, params: Params, tables: Table, counted: Bool[Array, " tables"]) -> Gradient:
    """`counted` is false for the tables that only pad the batch to a multiple of the device count."""

    def total(params: Params) -> Float[Array, ""]:
        return jnp.where(counted, losses(params, tables), 0).sum(dtype=jnp.float32)

    loss, slopes = jax.value_and_grad(total)(params)
    return jax.lax.psum(Gradient(loss, slopes, counted.sum(dtype=jnp.float32)), AXIS)


def update(
    optimizer: optax.GradientTransformation, state: State, summed: Gradient, rates: Rates
) -> tuple[State, Float[Array, " 2"]]:
    """The next state, and the mean loss and gradient norm. If either is not finite, the state stays as it was."""
    loss = summed.loss / summed.tables
    slopes = jax.tree.map(
        lambda slope, weight, initial: slope / summed.tables + rates.l2_penalty * (weight - initial),
        summed.params,
        state.params,
        state.initial,
    )
    norm = optax.tree.norm(slopes)
    slopes = optax.tree.scale(rates.clip_norm / jnp.maximum(norm, rates.clip_norm), slopes)

    moves, optimizer_state = optimizer.update(slopes, state.optimizer, state.params)
    params = jax.tree.map(
        lambda weight, move, decays: weight + rates.learning_rate * (move - decays * rates.weight_decay * weight),
        state.params,
        moves,
        matrices(state.params),
    )
    average = optax.incremental_update(params, state.average, rates.average_weight)

    metrics = jnp.stack([loss, norm])
    stepped = State(params, average, state.initial, optimizer_state)
    return optax.tree.where(jnp.isfinite(metrics).all(), stepped, state), metrics
