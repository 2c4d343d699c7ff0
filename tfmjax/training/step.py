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

from tfmjax.table import Table
from tfmjax.training.layout import Layout, Vector
from tfmjax.training.learner import Losses

AXIS = "tables"


class State(NamedTuple):
    weights: Vector
    average: Vector
    initial: Vector
    optimizer: optax.OptState


class Gradient(NamedTuple):
    """Sums over tables, so that gradients from several devices or batches simply add."""

    loss: Float[Array, ""]
    slopes: Vector
    tables: Float[Array, ""]


class Rates(NamedTuple):
    """Passed at run time, so that runs that differ only in these share their compiled programs."""

    learning_rate: ArrayLike
    weight_decay: ArrayLike
    l2_penalty: ArrayLike
    clip_norm: ArrayLike
    average_weight: ArrayLike


def start(optimizer: optax.GradientTransformation, weights: Vector) -> State:
    # The state is donated, so no two of its fields may share a buffer.
    return State(jnp.copy(weights), jnp.copy(weights), jnp.copy(weights), optimizer.init(weights))


def draw(prior: Callable[[PRNGKeyArray], Table], seed: Array, batch: Array, indices: Int[Array, " tables"]) -> Table:
    """A table depends on the seed, the batch's number and its own index, and not on the device that draws it."""
    key = jax.random.fold_in(jax.random.key(seed), batch)
    return jax.vmap(lambda index: prior(jax.random.fold_in(key, index)))(indices)


def gradient(
    losses: Losses, layout: Layout, weights: Vector, tables: Table, counted: Bool[Array, " tables"]
) -> Gradient:
    """`counted` is false for the tables that only pad the batch to a multiple of the device count."""

    def of(tables: Table, counted: Array) -> Gradient:
        def total(weights: Vector) -> Float[Array, ""]:
            return jnp.where(counted, losses(layout.unflatten(weights), tables), 0).sum(dtype=jnp.float32)

        return Gradient(*jax.value_and_grad(total)(weights), counted.sum(dtype=jnp.float32))

    if jax.default_backend() != "cpu":
        return jax.lax.psum(of(tables, counted), AXIS)
    # One table at a time stays in a CPU's cache. Batched LAPACK calls from two CPU devices can also deadlock.
    singly = jax.tree.map(lambda field: field[:, None], (tables, counted))
    zero = Gradient(jnp.float32(0), jnp.zeros_like(weights), jnp.float32(0))
    summed, _ = jax.lax.scan(lambda summed, one: (optax.tree.add(summed, of(*one)), None), zero, singly)
    return jax.lax.psum(summed, AXIS)


def update(
    optimizer: optax.GradientTransformation, layout: Layout, state: State, summed: Gradient, rates: Rates
) -> tuple[State, Float[Array, " 2"]]:
    """The next state, and the mean loss and gradient norm. If either is not finite, the state stays as it was."""
    loss = summed.loss / summed.tables
    slopes = summed.slopes / summed.tables + rates.l2_penalty * (state.weights - state.initial)
    norm = jnp.linalg.norm(slopes)
    slopes *= rates.clip_norm / jnp.maximum(norm, rates.clip_norm)

    uphill, optimizer_state = optimizer.update(slopes, state.optimizer)
    decay = jnp.where(jnp.arange(layout.size) < layout.matrix_weights, rates.weight_decay * state.weights, 0)
    weights = state.weights - rates.learning_rate * (uphill + decay)
    average = state.average + rates.average_weight * (weights - state.average)

    metrics = jnp.stack([loss, norm])
    stepped = State(weights, average, state.initial, optimizer_state)
    return optax.tree.where(jnp.isfinite(metrics).all(), stepped, state), metrics
