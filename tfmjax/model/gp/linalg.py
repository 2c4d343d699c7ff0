"""Symmetric and triangular matrices, held as panels of their columns that stop at the diagonal block.

Panels spare a CPU the mirrored half of every matrix. Inverse Cholesky factors come from matrix products, which run
far faster than LAPACK's triangular routines, batched ones above all.
"""

import itertools
from collections.abc import Iterable

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from tfmjax.model.arrays import unfused

Panels = tuple[Array, ...]
Pair = tuple[Array, Array]
_CPU_PANEL = 640


def spans(rows: int) -> list[slice]:
    """The columns of each panel. An accelerator is better off with one large product than with several."""
    count = -(-rows // _CPU_PANEL) if jax.default_backend() == "cpu" else 1
    return [slice(*ends) for ends in itertools.pairwise(rows * index // count for index in range(count + 1))]


def span(panel: Array) -> slice:
    return slice(len(panel) - panel.shape[1], len(panel))


def _add_up(tops: Iterable[Array]) -> Array:
    """The sum of ever taller arrays that are aligned at the top."""
    total, *rest = tops
    for top in rest:
        total = top + jnp.pad(total, [(0, len(top) - len(total))] + [(0, 0)] * (top.ndim - 1))
    return total


def multiply(symmetric: Panels, values: Array) -> Array:
    upper = _add_up(panel @ values[span(panel)] for panel in symmetric)
    # Zeros in place of the diagonal block's rows cost less than a copy of the panel without them.
    above = (values[: len(panel)].at[span(panel)].set(0).T @ panel for panel in symmetric[1:])
    return upper + jnp.concatenate([jnp.zeros_like(values[: len(symmetric[0])]), *(part.T for part in above)])


def row_sums(symmetric: Panels) -> Float[Array, " rows"]:
    return multiply(symmetric, jnp.ones(len(symmetric[-1]), symmetric[-1].dtype))


def quadratic(symmetric: Panels, values: Float[Array, "rows k"]) -> Float[Array, " k"]:
    """`v @ symmetric @ v` for each column `v`."""
    terms = [(values[: len(panel)] * (panel @ values[span(panel)]), span(panel).start) for panel in symmetric]
    return jnp.stack([term.sum(0) + term[:start].sum(0) for term, start in terms]).sum(0)


def inverse_root(symmetric: Panels) -> Panels:
    """The upper triangular `U` with `U @ U.T` the inverse of a positive definite matrix."""
    root: Panels = ()
    for panel in symmetric:
        beside, corner = unfused(panel[: span(panel).start].T), panel[span(panel)]
        if not root:
            root = (_corner_root(corner, jnp.diag(corner)),)
            continue
        link = jnp.hstack([beside[:, : len(earlier)] @ earlier for earlier in root])
        last = _corner_root(corner - link @ link.T, jnp.diag(corner))
        carried = unfused(-last.T) @ link
        root += (jnp.vstack([_add_up(earlier @ carried[:, span(earlier)].T for earlier in root), last]),)
    return root


def _corner_root(matrix: Array, scale: Array) -> Array:
    """Where rounding has left the matrix indefinite, its diagonal gains ever more of `scale`, until it is not."""
    least = 1e-11 if matrix.dtype == jnp.float64 else 1e-5

    def attempt(state: Pair) -> Pair:
        ridge = state[1]
        return _halving_root(matrix + jnp.diag(ridge * scale)), 100 * jnp.maximum(ridge, least)

    def failed(state: Pair) -> Array:
        return ~jnp.isfinite(state[0][-1, -1]) & (state[1] < 1e4)

    return jax.lax.while_loop(failed, attempt, (jnp.full_like(matrix, jnp.nan), jnp.zeros((), matrix.dtype)))[0]


def _halving_root(matrix: Array) -> Array:
    rows = len(matrix)
    if rows <= (320 if jax.default_backend() == "cpu" else 128):
        lower = jnp.linalg.cholesky(matrix, symmetrize_input=False)
        return jax.scipy.linalg.solve_triangular(lower, jnp.eye(rows, dtype=matrix.dtype), lower=True).T
    half = rows // 2
    first = _halving_root(matrix[:half, :half])
    link = matrix[half:, :half] @ first
    second = _halving_root(matrix[half:, half:] - link @ link.T)
    return jnp.block([[first, -(first @ link.T) @ second], [jnp.zeros_like(link), second]])


def square(root: Panels) -> Panels:
    """`root @ root.T`."""
    return tuple(
        sum((later[: len(panel)] @ later[span(panel)].T for later in root[index + 1 :]), panel @ panel[span(panel)].T)
        for index, panel in enumerate(root)
    )


def inverse_diagonal(root: Panels) -> Float[Array, " rows"]:
    return _add_up((panel**2).sum(1) for panel in root)


def whiten(root: Panels, cross: Float[Array, "queries rows"]) -> list[Array]:
    """`cross @ root`, in blocks of its columns."""
    return [cross[:, : len(panel)] @ panel for panel in root]


def solve(root: Panels, values: Float[Array, "rows outputs"]) -> Float[Array, "rows outputs"]:
    return _add_up(panel @ (values[: len(panel)].T @ panel).T for panel in root)


@jax.custom_jvp
def differentiable_solve(matrix: Panels, root: Panels, values: Array) -> Pair:
    """`solve`, and the inverse's diagonal. Derivatives in `matrix` are implicit, and need no factorisation."""
    return solve(root, values), inverse_diagonal(root)


def _whole(symmetric: Panels) -> Array:
    whole = symmetric[0]
    for panel in symmetric[1:]:
        whole = jnp.hstack([jnp.vstack([whole, panel[: len(whole)].T]), panel])
    return whole


@differentiable_solve.defjvp
def _differentiate(primals: tuple[Panels, Panels, Array], tangents: tuple[Panels, Panels, Array]) -> tuple[Pair, Pair]:
    solution, diagonal = differentiable_solve(*primals)
    root, change, inverse = primals[1], _whole(tangents[0]), _whole(square(primals[1]))
    return (solution, diagonal), (solve(root, tangents[2] - change @ solution), -((inverse @ change) * inverse).sum(1))
