"""The gradient descent that fine-tuning and distillation share. It runs in chunks of steps, so one program serves."""

from collections.abc import Callable
from typing import Any

import jax
import numpy as np
import optax
from jaxtyping import Array, Float

CHUNK = 25


def schedule(peak: float, warmup: int, steps: int) -> np.ndarray:
    """The learning rate of each step: a linear rise, then a linear fall."""
    numbers = np.arange(steps, dtype=np.float32)
    return peak * np.minimum((numbers + 1) / warmup, 1 - numbers / steps)


def in_chunks(rates: np.ndarray) -> Float[np.ndarray, "chunks steps"]:
    """Steps at a rate of zero fill the last."""
    return np.pad(rates, (0, -len(rates) % CHUNK)).reshape(-1, CHUNK)


def descend(
    loss: Callable, optimiser: optax.GradientTransformation, state: tuple[Any, Any], batches: Any, rates: Array
) -> tuple[Any, Any]:
    """`state` is the weights and the optimiser's moments. The optimiser's own learning rate must be 1."""

    def step(state: tuple[Any, Any], inputs: tuple[Any, Array]) -> tuple[tuple[Any, Any], None]:
        (weights, moments), (batch, rate) = state, inputs
        moves, moments = optimiser.update(jax.grad(loss)(weights, batch), moments, weights)
        return (optax.tree.add_scale(weights, rate, moves), moments), None

    return jax.lax.scan(step, state, (batches, rates))[0]
