"""The model is written once, against `xp`, and runs on either of two array libraries.

JAX is the default: it differentiates, and drives accelerators. Inside `with_numpy()` the same code runs on NumPy,
which takes any shape at once, where XLA would first compile for seconds. That is how a CPU fits and forecasts.

`x += y` updates `x` in place on NumPy, so write it only for an array that the function itself made.
"""

import contextlib
import contextvars
import functools
from collections.abc import Callable, Iterator, Sequence
from typing import TYPE_CHECKING, Any, TypeVar, cast

import jax
import jax.numpy as jnp
import jax.scipy.special
import numpy as np
import scipy.special
from jaxtyping import Array, Float

from tfmjax.threads import concurrently

Tree = TypeVar("Tree")
Function = TypeVar("Function", bound=Callable)
_NUMPY = contextvars.ContextVar("numpy", default=False)
on_numpy = _NUMPY.get


@contextlib.contextmanager
def with_numpy() -> Iterator[None]:
    token = _NUMPY.set(True)
    try:
        with np.errstate(all="ignore"):  # The model masks its infinities and NaNs after the fact, as JAX lets it.
            yield
    finally:
        _NUMPY.reset(token)


class _Namespace:
    def __init__(self, *modules: Any) -> None:
        self._modules = modules

    def __getattr__(self, name: str) -> Any:
        return getattr(self._modules[on_numpy()], name)


if TYPE_CHECKING:
    xp, special = jnp, jax.scipy.special
else:
    xp, special = _Namespace(jnp, np), _Namespace(jax.scipy.special, scipy.special)


def compiler_options() -> dict[str, Any]:
    """On a CPU these cut XLA's compilation to a third, at little cost to programs that mostly multiply matrices."""
    if jax.default_backend() != "cpu":
        return {}
    # YNNPACK's sums over a leading axis, which gradients are full of, are several times as slow as XLA's own.
    older = {
        "xla_cpu_use_fusion_emitters": False,
        "xla_cpu_experimental_ynn_fusion_type": "LIBRARY_FUSION_TYPE_INDIVIDUAL_DOT",
    }
    common = {"xla_backend_optimization_level": 1, "xla_cpu_prefer_vector_width": 512}
    return common | older if jax.__version_info__ < (0, 11) else common


def in_numpy(version: Callable) -> Callable[[Function], Function]:
    """Gives a function written for JAX the `version` that stands in for it on NumPy."""

    def decorate(function: Function) -> Function:
        @functools.wraps(function, updated=())
        def either(*arguments: Any, **keywords: Any) -> Any:
            return (version if on_numpy() else function)(*arguments, **keywords)

        return cast(Function, either)

    return decorate


def _same(tree: Tree, *_: Any) -> Tree:
    return tree


stop_gradient = in_numpy(_same)(jax.lax.stop_gradient)
# Keeps XLA from folding a slice or a transposition into its users, which would then run much slower.
unfused = in_numpy(_same)(jax.lax.optimization_barrier)


def _loop(step: Callable, carry: Any, stacked: Any) -> tuple[Any, Any]:
    (leaves, structure), results = jax.tree.flatten(stacked), []
    for parts in zip(*leaves, strict=True):
        carry, result = step(carry, jax.tree.unflatten(structure, parts))
        results.append(result)
    return carry, jax.tree.map(lambda *parts: np.stack(parts), *results)


@in_numpy(_loop)
def scan(step: Callable, carry: Any, stacked: Any) -> tuple[Any, Any]:
    """For a gradient, a CPU repeats each step sooner than it stores and fetches all that the step made."""
    return jax.lax.scan(
        jax.checkpoint(step, prevent_cse=False) if jax.default_backend() == "cpu" else step, carry, stacked
    )


# NumPy takes one entry at a time, which then stays in the cache.
vmap = in_numpy(lambda function: lambda *stacked: np.stack(list(map(function, *stacked))))(jax.vmap)


def _repeat(condition: Callable, step: Callable, state: Tree) -> Tree:
    while condition(state):
        state = step(state)
    return state


while_loop = in_numpy(_repeat)(jax.lax.while_loop)


@in_numpy(lambda function, items: concurrently(function, items) if len(items) > 2 else list(map(function, items)))
def each(function: Callable[[Any], Tree], items: Sequence) -> list[Tree]:
    """For independent pieces of work. NumPy spreads them over the cores, and XLA does so by itself."""
    return list(map(function, items))


def _add_in_place(array: np.ndarray, index: Any, values: np.ndarray) -> np.ndarray:
    array[index] += values
    return array


@in_numpy(_add_in_place)
def add_at(array: Array, index: Any, values: Array) -> Array:
    """It may overwrite `array`."""
    return array.at[index].add(values)


def _fill_diagonal(panel: np.ndarray, values: Any) -> np.ndarray:
    np.fill_diagonal(panel[len(panel) - panel.shape[1] :], values)
    return panel


@in_numpy(_fill_diagonal)
def with_diagonal(panel: Array, values: Array | float) -> Array:
    """Sets the diagonal of the square at the foot of a matrix. It may overwrite `panel`."""
    rows, columns = panel.shape
    return jnp.where(jnp.eye(rows, columns, columns - rows, dtype=bool), jnp.atleast_2d(values), panel)


@in_numpy(lambda weights, stacked: (weights[:, None] @ stacked)[:, 0])
def weighted_sum(weights: Float[Array, "rows terms"], stacked: Float[Array, "rows terms columns"]) -> Array:
    """NumPy is quickest with a matrix product, and XLA with a sum that it can fuse."""
    return functools.reduce(jnp.add, (weights[:, term, None] * stacked[:, term] for term in range(weights.shape[1])))


@in_numpy(lambda x, least: np.exp(x.clip(least, np.inf, out=x), out=x))
def exp_at_least(x: Array, least: float) -> Array:
    """It may overwrite `x`."""
    return jnp.exp(jnp.maximum(x, least))


def masked(x: Array, *masks: Array, fill: float = 0) -> Array:
    """`x` where all the masks hold. NumPy's arrays have no padding, so there they mostly do, and nothing is done."""
    for mask in masks:
        x = x if on_numpy() and mask.all() else xp.where(mask, x, fill)
    return x


def _largest(values: np.ndarray, count: int) -> tuple[np.ndarray, np.ndarray]:
    where = np.argsort(-values, stable=True)[:count]
    return values[where], where


top_k = in_numpy(_largest)(jax.lax.top_k)


def _sum_by(values: np.ndarray, segments: np.ndarray, count: int) -> np.ndarray:
    sums = [np.bincount(segments, column, count) for column in values.reshape(len(values), -1).T]
    return np.stack(sums, axis=1, dtype=values.dtype).reshape(count, *values.shape[1:])


segment_sum = in_numpy(_sum_by)(jax.ops.segment_sum)


def _lapack_root(matrix: np.ndarray) -> np.ndarray:
    from scipy.linalg import get_lapack_funcs

    factorise, invert = get_lapack_funcs(("potrf", "trtri"), (matrix,))
    lower, failed = factorise(matrix.T, lower=True)
    return np.full_like(matrix, np.nan) if failed else invert(lower, lower=True, overwrite_c=True)[0].T


@in_numpy(_lapack_root)
def inverse_cholesky(matrix: Array) -> Array:
    """The upper triangular `U` with `U @ U.T` the inverse of `matrix`; NaN if that is not positive definite."""
    lower = jnp.linalg.cholesky(matrix, symmetrize_input=False)
    return jax.scipy.linalg.solve_triangular(lower, jnp.eye(len(matrix), dtype=matrix.dtype), lower=True).T
