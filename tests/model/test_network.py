"""Invariances of the whole model, with the shipped weights. All cases share one padded shape."""

import dataclasses

import jax
import numpy as np
import pytest
from flax import nnx
from numpy.testing import assert_allclose

from tfmjax.checkpoint import load_model
from tfmjax.inference.compiling import Program
from tfmjax.model import SIZES, Model
from tfmjax.table import Table, pad

forward = Program(Model.__call__)
ROWS, QUERIES, COLUMNS = 72, 12, 6
CATEGORICAL = np.array([False, False, True, False])


@pytest.fixture(scope="module")
def model():
    model = load_model()
    # Fewer than the rows, so that the samples of the updates must be invariant too.
    model.config = dataclasses.replace(model.config, sample_rows=32)
    return model


def table(seed=0, rows=60):
    rng = np.random.default_rng(seed)
    x = rng.normal(size=(rows + QUERIES, 4))
    x[:, 2] = rng.integers(5, size=len(x))
    x[5:9] = x[0]
    x[-1] = x[1]
    y = np.sin(2 * x[:, 0]) + x[:, 1] + x[:, 2] % 2 + 0.2 * rng.normal(size=len(x))
    x[10:20:3, 3] = np.nan
    return x[:rows], y[:rows], x[rows:]


def quantiles(model, x, y, queries, categorical=CATEGORICAL, shape=(ROWS, COLUMNS), float64=True):
    rows, columns = shape
    padded = pad(x, shape), pad(y, (rows,)), pad(categorical, (columns,), False), pad(queries, (QUERIES, columns))
    with jax.enable_x64(float64):
        return np.asarray(forward(model, Table(*padded, np.zeros(QUERIES))))[: len(queries)]


@pytest.mark.parametrize("seed", range(3))
def test_quantiles_are_finite_and_ordered(model, seed):
    q = quantiles(model, *table(seed))
    assert q.shape == (QUERIES, 999)
    assert np.diff(q, axis=1).min() > -1e-5


@pytest.mark.parametrize("seed", range(3))
def test_the_order_of_context_rows_does_not_matter(model, seed):
    (x, y, queries), order = table(seed), np.random.default_rng(seed).permutation(60)
    assert_allclose(quantiles(model, x[order], y[order], queries), quantiles(model, x, y, queries), atol=1e-3)


@pytest.mark.parametrize("seed", range(3))
def test_the_order_of_columns_does_not_matter(model, seed):
    (x, y, queries), order = table(seed), np.roll(np.arange(4), seed + 1)
    moved = quantiles(model, x[:, order], y, queries[:, order], CATEGORICAL[order])
    assert_allclose(moved, quantiles(model, x, y, queries), atol=1e-3)


def test_a_query_does_not_depend_on_the_others(model):
    x, y, queries = table()
    others = np.vstack([100 * queries[:7], queries[3:4]])
    assert_allclose(quantiles(model, x, y, others)[-1], quantiles(model, x, y, queries)[3], atol=1e-5)


def test_padding_does_not_matter(model):
    assert_allclose(quantiles(model, *table(), shape=(60, 4)), quantiles(model, *table()), atol=1e-3)


def test_what_a_padded_row_holds_does_not_matter(model):
    x, y, queries = table()
    junk = np.vstack([np.full((5, 4), 7.0), x]), np.append(np.full(5, np.nan), y)
    assert_allclose(quantiles(model, *junk, queries), quantiles(model, x, y, queries), atol=1e-3)


def test_copying_every_row_does_not_narrow_the_forecast_for_new_rows(model):
    x, y, queries = table(rows=36)
    once, twice = (
        quantiles(model, x, y, queries[:-1]),
        quantiles(model, np.tile(x, (2, 1)), np.tile(y, 2), queries[:-1]),
    )
    assert np.mean(twice[:, 949] - twice[:, 49]) > 0.6 * np.mean(once[:, 949] - once[:, 49])


def test_the_float32_gp_is_close_to_float64_on_a_noisy_table(model):
    assert_allclose(quantiles(model, *table(), float64=False)[:, 499], quantiles(model, *table())[:, 499], atol=0.1)


def test_without_the_solver_a_forecast_still_depends_on_the_context_and_not_on_its_order():
    plain = Model(dataclasses.replace(SIZES["tiny"], solver=False), rngs=nnx.Rngs(0))
    x, y, queries = table()
    q = quantiles(plain, x, y, queries)
    assert_allclose(quantiles(plain, x[::-1], y[::-1], queries), q, atol=1e-4)
    assert np.abs(quantiles(plain, x, y[::-1], queries) - q).max() > 1e-3
