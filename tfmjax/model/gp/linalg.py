"""Symmetric and triangular matrices, held as panels of their columns that stop at the diagonal block.

Panels spare a CPU the mirrored half of every matrix. Inverse Cholesky factors come from matrix products, which run
far faster than LAPACK's triangular routines, batched ones above all.
"""

import functools
import itertools
from collections.abc import Iterable

import jax
from jaxtyping import Array, Float

from tfmjax.model.backend import add_at, each, in_numpy, inverse_cholesky, on_numpy, unfused, while_loop, xp

Panels = tuple[Array, ...]
Pair = tuple[Array, Array]
_XLA_PANEL = 640
_NUMPY_PANEL = 288  # NumPy passes over a panel many times, so it should stay in the cache.


def spans(rows: int, start: int = 0) -> list[slice]:
    """The columns of each panel. An accelerator is better off with one large product than with several."""
    count = -(-rows // (_NUMPY_PANEL if on_numpy() else _XLA_PANEL if jax.default_backend() == "cpu" else rows))
    return [slice(*ends) for ends in itertools.pairwise(start + rows * index // count for index in range(count + 1))]


def span(panel: Array) -> slice:
    return slice(len(panel) - panel.shape[1], len(panel))


def _add_up(tops: Iterable[Array]) -> Array:
    """The sum of ever taller arrays that are aligned at the top. It may overwrite them."""
    return functools.reduce(lambda total, top: add_at(top, slice(len(total)), total), tops)


def multiply(symmetric: Panels, values: Array) -> Array:
    def halves(panel: Array) -> Array:
        own = span(panel)
        return add_at(panel @ values[own], own, panel[: own.start].T @ values[: own.start])

    return _add_up(each(halves, symmetric) if values.ndim > 1 else map(halves, symmetric))


def row_sums(symmetric: Panels) -> Float[Array, " rows"]:
    return multiply(symmetric, xp.ones(len(symmetric[-1]), symmetric[-1].dtype))


def quadratic(symmetric: Panels, values: Float[Array, "rows k"]) -> Float[Array, " k"]:
    """`v @ symmetric @ v` for each column `v`."""

    def term(panel: Array) -> Array:
        counts = xp.where(xp.arange(len(panel)) < span(panel).start, 2, 1).astype(values.dtype)
        product = panel @ values[span(panel)]
        product *= values[: len(panel)]
        return counts @ product

    return xp.stack(each(term, symmetric)).sum(0)


def inverse_root(symmetric: Panels, root: Panels = ()) -> Panels:
    """The upper triangular `U` with `U @ U.T` the inverse of a positive definite matrix.

    Given the `root` of its leading rows, `symmetric` holds only the later panels.
    """
    for panel in symmetric:
        root += (_next_panel(root, panel),)
    return root


def _next_panel(root: Panels, panel: Array) -> Array:
    beside, corner = unfused(panel[: span(panel).start].T), panel[span(panel)]
    if not root:
        return _corner_root(corner, xp.diag(corner))

    def contribution(earlier: Array) -> Pair:
        link = beside[:, : len(earlier)] @ earlier
        return link @ link.T, earlier @ link.T

    explained, carried = zip(*each(contribution, root), strict=True)
    last = _corner_root(corner - _add_up(explained), xp.diag(corner))
    return xp.vstack([_add_up(carried) @ -last, last])


def _corner_root(matrix: Array, scale: Array) -> Array:
    """Where rounding has left the matrix indefinite, its diagonal gains ever more of `scale`, until it is not."""
    least = 1e-11 if matrix.dtype == xp.float64 else 1e-5

    def attempt(state: Pair) -> Pair:
        ridge = state[1]
        return _halving_root(matrix + xp.diag(ridge * scale)), 100 * xp.maximum(ridge, least)

    def failed(state: Pair) -> Array:
        return ~xp.isfinite(state[0][-1, -1]) & (state[1] < 1e4)

    return while_loop(failed, attempt, (xp.full_like(matrix, xp.nan), xp.zeros((), matrix.dtype)))[0]


def _halving_root(matrix: Array) -> Array:
    rows = len(matrix)
    if rows <= (320 if on_numpy() or jax.default_backend() == "cpu" else 128):
        return inverse_cholesky(matrix)
    half = rows // 2
    first = _halving_root(matrix[:half, :half])
    link = matrix[half:, :half] @ first
    second = _halving_root(matrix[half:, half:] - link @ link.T)
    return xp.block([[first, -(first @ link.T) @ second], [xp.zeros_like(link), second]])


def square(root: Panels) -> Panels:
    """`root @ root.T`."""

    def of_panel(index: int) -> Array:
        rows, own = len(root[index]), span(root[index])
        return _add_up(later[:rows] @ later[own].T for later in root[index:])

    return tuple(each(of_panel, range(len(root))))


def inverse_diagonal(root: Panels) -> Float[Array, " rows"]:
    return _add_up(xp.vecdot(panel, panel) for panel in root)


def whiten(root: Panels, cross: Float[Array, "queries rows"]) -> list[Array]:
    """`cross @ root`, in blocks of its columns."""
    return [cross[:, : len(panel)] @ panel for panel in root]


def solve(root: Panels, values: Float[Array, "rows outputs"]) -> Float[Array, "rows outputs"]:
    return _add_up(panel @ (values[: len(panel)].T @ panel).T for panel in root)


@jax.custom_jvp
def _solve_and_diagonal(matrix: Panels, root: Panels, values: Array) -> Pair:
    return solve(root, values), inverse_diagonal(root)


# Derivatives in `matrix` are implicit, and need no factorisation.
differentiable_solve = in_numpy(_solve_and_diagonal.fun)(_solve_and_diagonal)


def _whole(symmetric: Panels) -> Array:
    whole = symmetric[0]
    for panel in symmetric[1:]:
        whole = xp.hstack([xp.vstack([whole, panel[: len(whole)].T]), panel])
    return whole


@_solve_and_diagonal.defjvp
def _differentiate(primals: tuple[Panels, Panels, Array], tangents: tuple[Panels, Panels, Array]) -> tuple[Pair, Pair]:
    solution, diagonal = differentiable_solve(*primals)
    root, change, inverse = primals[1], _whole(tangents[0]), _whole(square(primals[1]))
    return (solution, diagonal), (solve(root, tangents[2] - change @ solution), -((inverse @ change) * inverse).sum(1))
