from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tfmjax.table import Shape
from tfmjax.training.real_tables import RealTables

SHAPE = Shape(rows=200, queries=16, columns=6)


def frame(rows, seed=0):
    """`clock` and `target` rise in step, on a large offset that float32 cannot hold."""
    rng = np.random.default_rng(seed)
    order = rng.permutation(rows)
    gappy = np.where(rng.random(rows) < 0.2, np.nan, rng.normal(size=rows))
    colour = np.array(["red", "green", "blue"])[order % 3]
    return pd.DataFrame({"clock": 1e9 + order, "gappy": gappy, "colour": colour, "target": 1e12 + 2.0 * order})


def write(folder, **frames):
    for name, table in frames.items():
        table.to_csv(folder / f"{name}.csv", index=False)
    return folder


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return write(tmp_path_factory.mktemp("tables"), long=frame(300), short=frame(30, seed=1))


@pytest.fixture(scope="module")
def real(folder):
    return RealTables(folder)


@settings(derandomize=True, max_examples=40, deadline=None)
@given(rows=st.integers(2, 400), queries=st.integers(1, 100), columns=st.integers(1, 9), step=st.integers(0, 2**62))
def test_any_shape_gives_padded_standardised_tasks(real, rows, queries, columns, step):
    tasks = real.batch(0, step, Shape(rows, queries, columns), 3)
    assert tasks.x.shape == (3, rows, columns) and tasks.query_x.shape == (3, queries, columns)
    assert tasks.x.dtype == tasks.y.dtype == np.float32 and tasks.categorical.dtype == bool
    assert np.isfinite(tasks.query_y).all() and (np.nanstd(tasks.y, 1) > 0).all()
    assert np.isnan(tasks.x[np.isnan(tasks.y)]).all()
    np.testing.assert_allclose(np.nanstd(np.concatenate([tasks.y, tasks.query_y], axis=1), 1), 1, atol=1e-4)


def test_batches_depend_on_seed_and_step_alone_even_across_threads(real):
    with ThreadPoolExecutor(4) as pool:
        threaded = list(pool.map(lambda step: real.batch(1, step, SHAPE, 2), range(12)))
    for step in reversed(range(12)):
        np.testing.assert_equal(tuple(real.batch(1, step, SHAPE, 2)), tuple(threaded[step]))
    assert not np.array_equal(real.batch(2, 0, SHAPE, 2).query_y, threaded[0].query_y)


def test_no_query_is_in_its_context_and_offsets_cost_no_precision(real):
    tasks = real.batch(0, 0, SHAPE, 100)
    for y, query_y in zip(tasks.y, tasks.query_y, strict=True):
        assert not set(y) & set(query_y)
        assert len(set(y[~np.isnan(y)])) == np.isfinite(y).sum()


def test_other_columns_become_targets_and_rows_stay_aligned(real):
    tasks = real.batch(0, 0, SHAPE, 200)
    exact = np.array(
        [(pd.DataFrame(x).assign(y=y).corr().y.abs() > 0.9999).sum() - 1 for x, y in zip(tasks.x, tasks.y, strict=True)]
    )
    # With `gappy` as the target no feature is exact, and no target is ever its own feature.
    assert exact.max() == 1 and 0.55 < exact.mean() < 0.8


def test_categories_keep_their_flag_and_whole_codes(real):
    tasks = real.batch(0, 0, SHAPE, 20)
    codes = tasks.x.transpose(0, 2, 1)[tasks.categorical]
    assert set(codes[~np.isnan(codes)]) == {0, 1, 2}


def test_tables_that_fill_the_shape_are_preferred(real):
    assert 0.8 < np.mean(np.isfinite(real.batch(0, 0, SHAPE, 200).y).sum(1) > 30) < 1


def test_excluded_tables_leave_no_trace(folder, real, tmp_path):
    without = RealTables(folder, exclude={"long", "unknown"})
    assert without.names == ["short"]
    assert without.fingerprint == RealTables(write(tmp_path, short=frame(30, seed=1))).fingerprint != real.fingerprint
    assert without.fingerprint != RealTables(write(tmp_path, short=frame(30, seed=2))).fingerprint
    with pytest.raises(ValueError, match=r"Every table .* is excluded"):
        RealTables(folder, exclude=real.names)


@pytest.mark.parametrize(
    "spoiled",
    [frame(30).drop(columns="target"), frame(30).assign(target=1.0), frame(30).assign(target="high"), frame(4)],
)
def test_a_table_without_a_usable_target_is_named(tmp_path, spoiled):
    with pytest.raises(ValueError, match=r"spoiled\.csv.*target"):
        RealTables(write(tmp_path, spoiled=spoiled))
