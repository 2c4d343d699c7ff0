"""Masks, precision and indexing, for arrays and for trees of them."""

import functools
from collections.abc import Callable
from typing import ParamSpec, TypeVar

import jax
from jax.typing import ArrayLike, DTypeLike
from jaxtyping import Array

from tfmjax.model.backend import in_numpy, masked, xp

Tree = TypeVar("Tree")
Result = TypeVar("Result")
Parameters = ParamSpec("Parameters")


def single(x: Array) -> Array:
    """The networks run in float32, whatever precision the GP has."""
    return x.astype(xp.float32, copy=False)


def side_by_side(*parts: Array) -> Array:
    """Vectors and matrices with a row each, as one float32 matrix."""
    return xp.column_stack([single(part) for part in parts])


def masked_mean(x: Array, mask: Array) -> Array:
    """The mean over the first axis of the entries that `mask` selects; zero where it selects none."""
    mask = mask.reshape(mask.shape + (1,) * (x.ndim - mask.ndim))
    return masked(x, mask).sum(0) / xp.maximum(mask.sum(0), 1).astype(x.dtype)


def exact_products(function: Callable[Parameters, Result]) -> Callable[Parameters, Result]:
    """Accelerators multiply float32 at a lower precision by default, which a factorisation does not survive."""

    @functools.wraps(function)
    def exact(*arguments: Parameters.args, **keywords: Parameters.kwargs) -> Result:
        with jax.default_matmul_precision("highest"):
            return function(*arguments, **keywords)

    return exact


def at_least(x: Array, least: float) -> Array:
    """NumPy clips three times as fast as it takes a maximum with a number."""
    return x.clip(least, xp.inf)


def take(tree: Tree, rows: ArrayLike | slice | tuple) -> Tree:
    return jax.tree.map(lambda field: field[rows], tree)


def select(rows: Array, tree: Tree, otherwise: Tree | None = None) -> Tree:
    """`tree` in the `rows` that are true, and elsewhere `otherwise` or zero."""
    otherwise = jax.tree.map(xp.zeros_like, tree) if otherwise is None else otherwise
    return jax.tree.map(lambda a, b: xp.where(rows.reshape(-1, *[1] * (a.ndim - 1)), a, b), tree, otherwise)


def cast(tree: Tree, dtype: DTypeLike) -> Tree:
    """Narrows the float64 arrays, and leaves the rest."""
    return jax.tree.map(lambda field: field.astype(dtype) if field.dtype == xp.float64 else field, tree)


@functools.partial(jax.custom_vjp, nondiff_argnums=(1,))
def _identity(tree: Tree, limit: float) -> Tree:
    return tree


def _clip(limit: float, _: None, gradient: Tree) -> tuple[Tree]:
    length = xp.sqrt(sum(xp.sum(g * g) for g in jax.tree.leaves(gradient)))
    factor = limit / xp.maximum(length, limit)
    return (jax.tree.map(lambda g: g * factor.astype(g.dtype), gradient),)


_identity.defvjp(lambda tree, limit: (tree, None), _clip)
# The identity, with a bounded gradient: one ill-conditioned table must not decide a step.
clip_gradient = in_numpy(_identity.fun)(_identity)
