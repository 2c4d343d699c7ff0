"""One training step, as three pure functions: draw a batch, take its gradient, update the weights.

They are compiled apart (see `programs`) so that synthetic and real batches share a gradient program, and all shapes
share the update. Each is written for one device, inside a `shard_map` over `AXIS`.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jaxtyping import Array, Bool, Float, Int, PRNGKeyArray

from tfmjax.table import Table
from tfmjax.training.devices import AXIS
from tfmjax.training.layout import Layout, Vector
from tfmjax.training.learner import Losses
from tfmjax.training.optimizer import Rates, optimizer


class State(NamedTuple):
    weights: Vector
    average: Vector
    initial: Vector
    optimizer: Any


class Sums(NamedTuple):
    """Sums over tables, so that those of several devices or batches simply add."""

    loss: Float[Array, ""]
    gradient: Vector
    tables: Float[Array, ""]


def initial_state(name: str, layout: Layout, weights: Any) -> State:
    """The state before the first step, in NumPy, so that nothing is compiled for it. Every moment starts at zero."""
    moments = jax.eval_shape(lambda: optimizer(name, layout, Rates(*[0.0] * len(Rates._fields))).init(weights))
    zeros = jax.tree.map(lambda moment: np.zeros(moment.shape, moment.dtype), moments)
    # The state is donated, so no two of its fields may share a buffer.
    return State(weights.copy(), weights.copy(), weights.copy(), zeros)


def draw(prior: Callable[[PRNGKeyArray], Table], seed: Array, batch: Array, indices: Int[Array, " tables"]) -> Table:
    """A table depends on the seed, the batch's number and its own index, and not on the device that draws it."""
    key = jax.random.fold_in(jax.random.key(seed), batch)
    return jax.vmap(lambda index: prior(jax.random.fold_in(key, index)))(indices)


def gradient(losses: Losses, layout: Layout, weights: Vector, tables: Table, mask: Bool[Array, " tables"]) -> Sums:
    """`mask` is false for the tables that only pad the batch to a multiple of the device count."""

    def sums(tables: Table, mask: Array) -> Sums:
        def total(weights: Vector) -> Float[Array, ""]:
            return jnp.where(mask, losses(layout.unflatten(weights), tables), 0).sum(dtype=jnp.float32)

        return Sums(*jax.value_and_grad(total)(weights), mask.sum(dtype=jnp.float32))

    if jax.default_backend() != "cpu":
        return jax.lax.psum(sums(tables, mask), AXIS)
    # One table at a time stays in a CPU's cache. Batched LAPACK calls from two CPU devices can also deadlock.
    singly = jax.tree.map(lambda field: field[:, None], (tables, mask))
    zero = Sums(jnp.float32(0), jnp.zeros_like(weights), jnp.float32(0))
    summed, _ = jax.lax.scan(lambda summed, one: (optax.tree.add(summed, sums(*one)), None), zero, singly)
    return jax.lax.psum(summed, AXIS)


def update(name: str, layout: Layout, state: State, sums: Sums, rates: Rates) -> tuple[State, Float[Array, " 2"]]:
    """The next state, and the mean loss and gradient norm. If either is not finite, the state stays as it was."""
    gradient = sums.gradient / sums.tables + rates.l2_penalty * (state.weights - state.initial)
    updates, optimizer_state = optimizer(name, layout, rates).update(gradient, state.optimizer, state.weights)
    weights: Any = optax.apply_updates(state.weights, updates)
    average: Any = optax.incremental_update(weights, state.average, rates.average_weight)

    metrics = jnp.stack([sums.loss / sums.tables, optax.tree.norm(gradient)])
    stepped = State(weights, average, state.initial, optimizer_state)
    return optax.tree.where(jnp.isfinite(metrics).all(), stepped, state), metrics
