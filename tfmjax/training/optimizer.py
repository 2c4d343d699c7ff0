"""The optimiser: optax's transformations, on the weights as one vector."""

import collections
import math
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import optax
from jax.typing import ArrayLike
from jaxtyping import Array, Float

from tfmjax.training.devices import AXIS
from tfmjax.training.layout import Layout, Vector, cut

MOMENTUM = 0.95
# Runs of a few hundred steps are common, and Adam's usual 0.999 would remember their first gradients throughout.
_ADAM_B2 = 0.99
# The typical size of Adam's update (arXiv:2502.16982). Muon is scaled to it, so one learning rate suits both.
_ADAM_RMS = 0.2
# Matrices with a side this short cost so little that they all share one stack.
_THIN = 32


class Rates(NamedTuple):
    """Passed at run time, so that runs that differ only in these share their compiled programs."""

    learning_rate: ArrayLike
    weight_decay: ArrayLike
    l2_penalty: ArrayLike
    clip_norm: ArrayLike
    average_weight: ArrayLike


def optimizer(name: str, layout: Layout, rates: Rates) -> optax.GradientTransformation:
    """Only the stage named `direction` has a state. Muon must run where `AXIS` is bound."""
    adam = optax.scale_by_adam(b2=_ADAM_B2)
    is_matrix = jnp.arange(layout.size) < layout.matrix_weights
    return optax.named_chain(
        ("clip", optax.clip_by_global_norm(rates.clip_norm)),
        ("direction", _muon(layout, adam) if name == "muon" else adam),
        ("decay", optax.add_decayed_weights(jnp.where(is_matrix, rates.weight_decay, 0))),
        ("rate", optax.scale_by_learning_rate(rates.learning_rate)),
    )


def _muon(layout: Layout, adam: optax.GradientTransformation) -> optax.GradientTransformation:
    """Orthogonalised Nesterov momentum for the matrices, and Adam for the rest."""
    momentum, split = optax.trace(MOMENTUM, nesterov=True), layout.matrix_weights

    def init(weights: Any) -> optax.OptState:
        return {"momentum": momentum.init(weights[:split]), "adam": adam.init(weights[split:])}

    def update(gradient: Any, state: Any, params: Any = None) -> tuple[Vector, optax.OptState]:
        matrices, momentum_state = momentum.update(gradient[:split], state["momentum"])
        rest, adam_state = adam.update(gradient[split:], state["adam"])
        orthogonal = _orthogonalise(cut(matrices, layout.matrices))
        scaled = [_ADAM_RMS * math.sqrt(max(matrix.shape[-2:])) * matrix.ravel() for matrix in orthogonal]
        return jnp.concatenate([*scaled, rest]), {"momentum": momentum_state, "adam": adam_state}

    return optax.GradientTransformation(init, update)


def _orthogonalise(matrices: list[Array]) -> list[Array]:
    """Each matrix with its singular values brought near 1.

    `optax.contrib.muon` compiles a Newton-Schulz loop for each of the model's fifty matrices, which takes as long as
    the model does. Padding with zeros does not change the result, so here matrices of like size share a loop.
    """
    groups = collections.defaultdict(list)
    for index, matrix in enumerate(matrices):
        short, long = sorted(matrix.shape[-2:])
        groups[short > _THIN and ((short - 1).bit_length(), (long - 1).bit_length())].append(index)
    done: dict[int, Array] = {}
    for group in groups.values():
        stack = _newton_schulz(_stack([matrices[index] for index in group]))
        done |= zip(group, unstack(stack, [matrices[index].shape for index in group]), strict=True)
    return [done[index] for index in range(len(matrices))]


def _newton_schulz(stack: Float[Array, "matrices short long"]) -> Float[Array, "matrices short long"]:
    """Each device takes a share of the stack."""
    share = math.ceil(len(stack) / jax.lax.axis_size(AXIS))
    own = stack.at[jax.lax.axis_index(AXIS) * share + jnp.arange(share)].get(mode="clip")
    axes = optax.contrib.MuonDimensionNumbers(reduction_axis=1, output_axis=2)
    without_momentum = optax.contrib.scale_by_muon(beta=0.0, nesterov=False, weight_dimension_numbers=axes)
    own, _ = without_momentum.update(own, without_momentum.init(own))
    return jax.lax.all_gather(own, AXIS, tiled=True)


def _stack(matrices: list[Array]) -> Float[Array, "matrices short long"]:
    wide = [matrix.mT if matrix.shape[-2] > matrix.shape[-1] else matrix for matrix in matrices]
    wide = [matrix.reshape(-1, *matrix.shape[-2:]) for matrix in wide]
    short, long = (max(matrix.shape[axis] for matrix in wide) for axis in (1, 2))
    return jnp.concatenate([jnp.pad(m, ((0, 0), (0, short - m.shape[1]), (0, long - m.shape[2]))) for m in wide])


def unstack(stack: Float[Array, "matrices short long"], shapes: list[tuple[int, ...]]) -> list[Array]:
    """The matrices of a padded stack, with their leading axes as one."""
    matrices, first = [], 0
    for *leading, inputs, outputs in shapes:
        last = first + math.prod(leading)
        wide = stack[first:last, : min(inputs, outputs), : max(inputs, outputs)]
        matrices.append(wide.mT if inputs > outputs else wide)
        first = last
    return matrices
