"""Masks, precision and indexing, for arrays and for trees of them."""

import functools
from collections.abc import Callable
from typing import ParamSpec, TypeVar

import jax
import jax.numpy as jnp
from jax.typing import ArrayLike, DTypeLike
from jaxtyping import Array

Tree = TypeVar("Tree")
Result = TypeVar("Result")
Parameters = ParamSpec("Parameters")


def single(x: Array) -> Array:
    """The networks run in float32, whatever precision the GP has."""
    return x.astype(jnp.float32)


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


def select(rows: Array, tree: Tree, otherwise: Tree | None = None) -> Tree:
    """`tree` in the `rows` that are true, and elsewhere `otherwise` or zero."""
    otherwise = jax.tree.map(jnp.zeros_like, tree) if otherwise is None else otherwise
    return jax.tree.map(lambda a, b: jnp.where(jnp.expand_dims(rows, range(1, a.ndim)), a, b), tree, otherwise)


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
