"""Matrices in panels, against plain NumPy."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose

from tfmjax.model.gp import linalg

QUICK = {"xla_backend_optimization_level": 0}


@pytest.fixture(autouse=True)
def float64():
    with jax.enable_x64(True):
        yield


def positive_definite(rows):
    factor = np.random.default_rng(rows).normal(size=(rows, 2 * rows))
    return factor @ factor.T / rows


def in_panels(matrix, *stops):
    return tuple(matrix[:stop, start:stop] for start, stop in zip((0, *stops), stops, strict=False))


@pytest.mark.parametrize("rows", [1, 640, 641, 2432])
def test_spans_cover_every_row_once(rows):
    assert [row for span in linalg.spans(rows) for row in range(rows)[span]] == list(range(rows))


@pytest.mark.parametrize("stops", [(3,), (331,), (4, 7, 13)])
def test_every_operation_agrees_with_the_whole_matrix(stops):
    matrix = positive_definite(stops[-1])
    inverse, values = np.linalg.inv(matrix), np.random.default_rng(0).normal(size=(len(matrix), 2))

    def operations(panels, values):
        root = linalg.inverse_root(panels)
        products = linalg.multiply(panels, values), linalg.row_sums(panels), linalg.quadratic(panels, values)
        whitened = jnp.hstack(linalg.whiten(root, values.T))
        return (
            *products,
            linalg.solve(root, values),
            linalg.inverse_diagonal(root),
            linalg.square(root),
            whitened @ whitened.T,
        )

    products = matrix @ values, matrix.sum(1), np.diag(values.T @ matrix @ values)
    wanted = *products, inverse @ values, np.diag(inverse), in_panels(inverse, *stops), values.T @ inverse @ values
    found = jax.jit(operations, compiler_options=QUICK)(in_panels(matrix, *stops), values)
    jax.tree.map(lambda a, b: assert_allclose(a, b, atol=1e-9), found, wanted)


@pytest.mark.parametrize("stops", [(3,), (1, 3)])
def test_a_matrix_that_rounding_left_indefinite_is_still_inverted(stops):
    root = jax.jit(linalg.inverse_root)(in_panels(np.ones((3, 3)) - 1e-10 * np.eye(3), *stops))
    assert_allclose(np.linalg.inv(linalg.solve(root, np.eye(3))), 1, atol=1e-5)


@pytest.mark.parametrize("stops", [(5,), (2, 5)])
def test_the_implicit_gradient_is_that_of_the_inverse(stops):
    def implicit(factor, values):
        panels = in_panels(factor @ factor.T, *stops)
        root = linalg.inverse_root(jax.lax.stop_gradient(panels))
        solution, diagonal = linalg.differentiable_solve(panels, root, values)
        return jnp.sin(solution / diagonal[:, None]).sum()

    def plain(factor, values):
        inverse = jnp.linalg.inv(factor @ factor.T)
        return jnp.sin(inverse @ values / jnp.diag(inverse)[:, None]).sum()

    arguments = positive_definite(5), np.arange(10.0).reshape(5, 2)
    found, wanted = (jax.jit(jax.grad(f, (0, 1)), compiler_options=QUICK)(*arguments) for f in (implicit, plain))
    jax.tree.map(lambda a, b: assert_allclose(a, b, atol=1e-8), found, wanted)
