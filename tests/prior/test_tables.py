import functools

import jax
import numpy as np
import pandas as pd
import pytest
from scipy import stats
from sklearn.ensemble import ExtraTreesRegressor

from tfmjax.prior import draw
from tfmjax.table import Shape

SHAPE = Shape(rows=128, queries=32, columns=8)


def compile_batch():
    return jax.jit(jax.vmap(functools.partial(draw, shape=SHAPE)))


def keys(seed=0):
    return jax.random.split(jax.random.key(seed), 600)


@pytest.fixture(scope="module")
def batch():
    return compile_batch()


@pytest.fixture(scope="module")
def tables(batch):
    return jax.device_get(batch(keys()))


@pytest.fixture(scope="module")
def contexts(tables):
    """The contexts of at least 50 rows, without their padding."""
    return [
        (pd.DataFrame(x[~np.isnan(y)]).dropna(axis=1, how="all"), y[~np.isnan(y)].astype(float))
        for x, y in zip(tables.x, tables.y, strict=True)
        if np.isfinite(y).sum() >= 50
    ]


def test_a_table_depends_on_its_key_alone(batch, tables):
    np.testing.assert_allclose(batch(keys()[::-1]).y[::-1], tables.y, atol=1e-5)
    assert not np.allclose(batch(keys(1)).query_y, tables.query_y)


def test_enabling_float64_changes_nothing(tables):
    with jax.enable_x64(True):
        again = jax.device_get(compile_batch()(keys()))
    for field, expected in zip(again, tables, strict=True):
        np.testing.assert_array_equal(field, expected, strict=True)


def test_targets_are_finite_varied_and_standardised(tables):
    assert np.isfinite(tables.query_y).all()
    assert (np.nanmax(tables.y, 1) > np.nanmin(tables.y, 1)).all()
    everything = np.concatenate([tables.y, tables.query_y], axis=1)
    np.testing.assert_allclose(np.nanmean(everything, 1), 0, atol=1e-3)
    np.testing.assert_allclose(np.nanstd(everything, 1), 1, atol=1e-3)


def test_sizes_vary_and_padding_is_nan(tables):
    rows, columns = np.isfinite(tables.y).sum(1), np.isfinite(tables.x).any(1).sum(1)
    assert 2 <= rows.min() < 5 and rows.max() == SHAPE.rows
    assert set(columns) == set(range(1, SHAPE.columns + 1))
    assert np.isnan(tables.x[np.isnan(tables.y)]).all()
    assert not np.isinf(tables.x).any() and not np.isinf(tables.query_x).any()


def test_categorical_columns_hold_small_whole_numbers(tables):
    codes = tables.x.transpose(0, 2, 1)[tables.categorical]
    codes = codes[~np.isnan(codes)]
    assert set(codes) <= set(range(256)) and codes.max() > 30


@pytest.mark.parametrize(
    ("has", "low", "high"),
    [
        pytest.param(lambda x, y: x.isna().any(axis=None), 0.1, 0.4, id="gaps"),
        pytest.param(lambda x, y: len(set(y)) <= 12, 0.08, 0.35, id="discrete target"),
        pytest.param(lambda x, y: len(set(y)) == len(y), 0.15, 0.5, id="continuous target"),
        pytest.param(lambda x, y: stats.skew(y) > 2, 0.1, 0.4, id="skewed target"),
        pytest.param(lambda x, y: len(set(y)) > 20 and np.mean(y == y.min()) > 0.2, 0.02, 0.2, id="atom at the floor"),
        pytest.param(lambda x, y: x.assign(y=y).duplicated().mean() > 0.05, 0.05, 0.35, id="copied rows"),
        pytest.param(lambda x, y: x.duplicated().sum() > x.assign(y=y).duplicated().sum(), 0.1, 0.5, id="repeats"),
        pytest.param(lambda x, y: (x.nunique() == 2).any(), 0.25, 0.7, id="binary column"),
    ],
)
def test_each_trait_of_real_tables_is_common_but_not_universal(contexts, has, low, high):
    assert low < np.mean([has(x, y) for x, y in contexts]) < high


def test_some_queries_lie_beyond_the_context(tables):
    full = np.isfinite(tables.y).sum(1) >= 50
    beyond = tables.query_x[full, :, 0].min(1) > np.fmax.reduce(tables.x[full, :, 0], axis=1)
    assert 0.02 < beyond.mean() < 0.12


def test_queries_range_from_unpredictable_to_nearly_determined(tables):
    scores = []
    for index in np.flatnonzero(np.isfinite(tables.y).all(1))[:50]:
        x, query_x = np.nan_to_num(tables.x[index]), np.nan_to_num(tables.query_x[index])
        trees = ExtraTreesRegressor(15, min_samples_leaf=2, random_state=0).fit(x, tables.y[index])
        scores.append(trees.score(query_x, tables.query_y[index]))
    low, middle, high = np.quantile(scores, [0.1, 0.5, 0.9])
    assert low < 0.15 and 0.3 < middle < 0.8 and high > 0.8


@pytest.mark.parametrize("shape", [Shape(2, 1, 1), Shape(2048, 256, 100)])
def test_extreme_shapes_trace(shape):
    table = jax.eval_shape(functools.partial(draw, shape=shape), jax.random.key(0))
    assert table.x.shape == (shape.rows, shape.columns) and table.query_y.shape == (shape.queries,)


def test_a_shape_without_room_for_two_targets_is_refused():
    with pytest.raises(ValueError, match="at least 2 rows"):
        draw(jax.random.key(0), Shape(1, 4, 4))
