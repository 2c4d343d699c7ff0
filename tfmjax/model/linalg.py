"""Inverse Cholesky factors from matrix products, which accelerators run far faster than batched LAPACK calls."""

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

Pair = tuple[Array, Array]


def _leaf_rows() -> int:
    return 640 if jax.default_backend() == "cpu" else 128


def inverse_root(matrix: Float[Array, "rows rows"]) -> Float[Array, "rows rows"]:
    """The upper triangular `U` with `U @ U.T` the inverse of a positive definite matrix.

    Where rounding has left the matrix indefinite, its diagonal grows a hundredfold more each time, until it is not.
    """
    eye, least = jnp.eye(len(matrix), dtype=matrix.dtype), 1e-11 if matrix.dtype == jnp.float64 else 1e-5

    def attempt(state: tuple[Array, Array]) -> tuple[Array, Array]:
        ridge = state[1]
        return _inverse_root(matrix * (1 + ridge * eye)), 100 * jnp.maximum(ridge, least)

    def failed(state: tuple[Array, Array]) -> Array:
        return ~jnp.isfinite(state[0][-1, -1]) & (state[1] < 1)

    return jax.lax.while_loop(failed, attempt, (jnp.full_like(matrix, jnp.nan), jnp.zeros((), matrix.dtype)))[0]


def _inverse_root(matrix: Array) -> Array:
    rows = len(matrix)
    if rows <= _leaf_rows():
        lower = jnp.linalg.cholesky(matrix, symmetrize_input=False)
        return jax.scipy.linalg.solve_triangular(lower, jnp.eye(rows, dtype=matrix.dtype), lower=True).T
    half = rows // 2
    first = _inverse_root(matrix[:half, :half])
    link = matrix[half:, :half] @ first
    second = _inverse_root(matrix[half:, half:] - link @ link.T)
    return jnp.block([[first, -(first @ link.T) @ second], [jnp.zeros_like(link), second]])


def square(root: Float[Array, "rows rows"]) -> Float[Array, "rows rows"]:
    """`root @ root.T` for an upper triangular root, without multiplying its zeros."""
    if len(root) <= 640:
        return root @ root.T
    half = len(root) // 2
    first, link, second = root[:half, :half], root[:half, half:], root[half:, half:]
    corner = link @ second.T
    return jnp.block([[square(first) + link @ link.T, corner], [corner.T, square(second)]])


def panels(root: Float[Array, "rows rows"]) -> tuple[Array, ...]:
    """An upper triangular root as blocks of its columns, each cut off where only zeros remain."""
    return tuple(root[: start + 640, start : start + 640] for start in range(0, len(root), 640))


def solve(root: Float[Array, "rows rows"], values: Float[Array, "rows outputs"]) -> Float[Array, "rows outputs"]:
    return root @ (values.T @ root).T


@jax.custom_jvp
def differentiable_solve(matrix: Array, root: Array, values: Array) -> Pair:
    """`solve`, and the inverse's diagonal. Derivatives in `matrix` are implicit, and need no factorisation."""
    return solve(root, values), (root**2).sum(1)


@differentiable_solve.defjvp
def _differentiate(primals: tuple[Array, ...], tangents: tuple[Array, ...]) -> tuple[Pair, Pair]:
    solution, diagonal = differentiable_solve(*primals)
    root, change, inverse = primals[1], tangents[0], square(primals[1])
    return (solution, diagonal), (solve(root, tangents[2] - change @ solution), -((inverse @ change) * inverse).sum(1))
