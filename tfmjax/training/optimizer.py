"""Optimisers, as directions: the step applies the learning rate and the weight decay, which are run-time values."""

import collections
import math
from typing import Any

import jax.numpy as jnp
import optax
from jaxtyping import Array, Float

from tfmjax.training.layout import Layout, Vector, cut

# Runs of a few hundred steps are common, and Adam's usual 0.999 would remember their first gradients throughout.
_ADAM_B2 = 0.99
# The typical size of Adam's update (arXiv:2502.16982). Muon is scaled to it, so one learning rate suits both.
_ADAM_RMS = 0.2
_SMALLEST_STACK = 32

Stacks = list[Float[Array, "matrices short long"]]


def direction(name: str, layout: Layout) -> optax.GradientTransformation:
    """Turns the gradient of the weight vector into the uphill direction, for a learning rate of 1."""
    adam = optax.scale_by_adam(b2=_ADAM_B2)
    if name == "adamw":
        return adam
    if name == "muon":
        return _muon(layout, adam)
    raise ValueError(f"optimizer must be muon or adamw, not {name!r}.")


def _muon(layout: Layout, adam: optax.GradientTransformation) -> optax.GradientTransformation:
    """Muon for the matrices, and Adam for the rest.

    A Newton-Schulz loop for each of the model's fifty matrices takes longer to compile than the model does. Padding
    a matrix with zeros does not change its result, so matrices of like size share a stack, and each stack a loop.
    """
    classes = collections.defaultdict(list)
    for index, shape in enumerate(layout.matrices):
        classes[math.ceil(math.log2(max(min(shape[-2:]), _SMALLEST_STACK)))].append(index)
    groups = list(classes.values())
    axes = [optax.contrib.MuonDimensionNumbers(reduction_axis=1, output_axis=2)] * len(groups)
    muon = optax.contrib.scale_by_muon(weight_dimension_numbers=axes)

    def separate(vector: Vector) -> tuple[Stacks, Vector]:
        *matrices, rest = cut(vector, [*layout.matrices, (layout.size - layout.matrix_weights,)])
        return [_stack([matrices[index] for index in group]) for group in groups], rest

    def init(weights: Any) -> optax.OptState:
        stacks, rest = separate(weights)
        return {"muon": muon.init(stacks), "adam": adam.init(rest)}

    def update(slopes: Any, state: Any, params: Any = None) -> tuple[Vector, optax.OptState]:
        stacks, rest = separate(slopes)
        stacks, muon_state = muon.update(stacks, state["muon"])
        rest, adam_state = adam.update(rest, state["adam"])
        moves: dict[int, Array] = {}
        for group, stack in zip(groups, stacks, strict=True):
            moves |= zip(group, _unstack(stack, [layout.matrices[index] for index in group]), strict=True)
        scaled = [
            _ADAM_RMS * math.sqrt(max(shape[-2:])) * moves[index].ravel() for index, shape in enumerate(layout.matrices)
        ]
        return jnp.concatenate([*scaled, rest]), {"muon": muon_state, "adam": adam_state}

    return optax.GradientTransformation(init, update)


def _stack(matrices: list[Array]) -> Float[Array, "matrices short long"]:
    wide = [matrix.mT if matrix.shape[-2] > matrix.shape[-1] else matrix for matrix in matrices]
    wide = [matrix.reshape(-1, *matrix.shape[-2:]) for matrix in wide]
    short, long = (max(matrix.shape[axis] for matrix in wide) for axis in (1, 2))
    return jnp.concatenate([jnp.pad(m, ((0, 0), (0, short - m.shape[1]), (0, long - m.shape[2]))) for m in wide])


def _unstack(stack: Float[Array, "matrices short long"], shapes: list[tuple[int, ...]]) -> list[Array]:
    matrices, first = [], 0
    for *leading, inputs, outputs in shapes:
        last = first + math.prod(leading)
        wide = stack[first:last, : min(inputs, outputs), : max(inputs, outputs)]
        matrices.append(wide.mT if inputs > outputs else wide)
        first = last
    return matrices
