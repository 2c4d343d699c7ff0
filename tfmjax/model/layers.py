"""Small building blocks. `stack` gives a layer leading axes, for `lax.scan` to run over."""

import functools
from collections.abc import Callable
from typing import ParamSpec, TypeVar

import jax
import jax.numpy as jnp
from flax import nnx
from jax.typing import ArrayLike, DTypeLike
from jaxtyping import Array

HEADS = 4
Tree = TypeVar("Tree")
Result = TypeVar("Result")
Parameters = ParamSpec("Parameters")


class Dense(nnx.Module):
    def __init__(self, inputs: int, outputs: int, rngs: nnx.Rngs, *, gain: float = 1.0, stack: tuple[int, ...] = ()):
        self.kernel = nnx.Param(gain / inputs**0.5 * rngs.normal((*stack, inputs, outputs), jnp.float32))
        self.bias = nnx.Param(jnp.zeros((*stack, outputs), jnp.float32))

    def __call__(self, x: Array) -> Array:
        return single(x) @ self.kernel[...] + jnp.expand_dims(self.bias[...], range(x.ndim - 1))


class MLP(nnx.Module):
    def __init__(
        self, inputs: int, hidden: int, outputs: int, rngs: nnx.Rngs, *, gain: float = 1.0, stack: tuple[int, ...] = ()
    ):
        self.up = Dense(inputs, hidden, rngs, stack=stack)
        self.down = Dense(hidden, outputs, rngs, gain=gain, stack=stack)

    def __call__(self, x: Array) -> Array:
        return self.down(jax.nn.gelu(self.up(x)))


def single(x: Array) -> Array:
    """The networks run in float32, whatever precision the solver has."""
    return x.astype(jnp.float32)


def normalise(x: Array) -> Array:
    return x * jax.lax.rsqrt(jnp.mean(x * x, axis=-1, keepdims=True) + 1e-5)


def side_by_side(*parts: Array) -> Array:
    """Vectors and matrices with a row each, as one float32 matrix."""
    return jnp.column_stack([single(part) for part in parts])


def masked_mean(x: Array, mask: Array) -> Array:
    """The mean over the first axis of the entries that `mask` selects; zero where it selects none."""
    mask = jnp.expand_dims(mask, range(mask.ndim, x.ndim))
    return jnp.where(mask, x, 0).sum(0) / jnp.maximum(mask.sum(0), 1).astype(x.dtype)


def exact_products(function: Callable[Parameters, Result]) -> Callable[Parameters, Result]:
    """Accelerators multiply float32 at a lower precision by default, which a factorisation does not survive."""

    @functools.wraps(function)
    def exact(*arguments: Parameters.args, **keywords: Parameters.kwargs) -> Result:
        with jax.default_matmul_precision("highest"):
            return function(*arguments, **keywords)

    return exact


def unfused(tree: Tree) -> Tree:
    """Keeps XLA from folding a slice or a transposition into its users, which would then run much slower."""
    return jax.lax.optimization_barrier(tree)


def take(tree: Tree, rows: ArrayLike | slice) -> Tree:
    return jax.tree.map(lambda field: field[rows], tree)


def cast(tree: Tree, dtype: DTypeLike) -> Tree:
    """Narrows the float64 arrays, and leaves the rest."""
    return jax.tree.map(lambda field: field.astype(dtype) if field.dtype == jnp.float64 else field, tree)


@functools.partial(jax.custom_vjp, nondiff_argnums=(1,))
def clip_gradient(tree: Tree, limit: float) -> Tree:
    """The identity, with a bounded gradient: one ill-conditioned table must not decide a step."""
    return tree


def _clip(limit: float, _: None, gradient: Tree) -> tuple[Tree]:
    length = jnp.sqrt(sum(jnp.sum(g * g) for g in jax.tree.leaves(gradient)))
    factor = limit / jnp.maximum(length, limit)
    return (jax.tree.map(lambda g: g * factor.astype(g.dtype), gradient),)


clip_gradient.defvjp(lambda tree, limit: (tree, None), _clip)
