"""What surrounds the model on the host: units, support, limits and the partition of large tables."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy.special import ndtri

from tfmjax.inference import TrainingRows, rows
from tfmjax.inference.partition import partition, route
from tfmjax.inference.support import Support
from tfmjax.inference.taper import Extremes, Taper
from tfmjax.inference.units import Units


def support_of(y):
    return Support.of(TrainingRows(np.linspace(0, 1, len(y))[:, None], np.array([False]), y, np.ones(len(y))))


def settled(support, quantiles, x=0.5, error=0.2):
    quantiles = quantiles[None]
    return support.settle(quantiles, support.bounds(np.array([[x]]), quantiles, error), error)[0]


@given(st.floats(1e-9, 1e12), st.floats(-1e3, 1e3), st.integers(0, 100))
def test_standardised_values_are_free_of_units(scale, offset, seed):
    x = np.random.default_rng(seed).normal(size=(21, 2))
    moved = scale * (x + offset)
    assert_allclose(Units.of(moved).standardise(moved), Units.of(x).standardise(x), atol=1e-8)


def test_wild_values_keep_their_order_and_infinity_is_missing():
    z = Units.of(np.arange(9.0)[:, None]).standardise(np.array([[1e6], [1e20], [1e300], [np.inf]]))[:, 0]
    assert z[0] < z[1] < z[2] < 1e9
    assert np.isnan(z[3])


def test_a_discrete_target_is_forecast_on_its_values():
    support = support_of(np.tile([1.0, 2, 5], 40))
    assert_array_equal(np.unique(settled(support, np.linspace(-3, 9, 999))), [1, 2, 5])


def test_a_precise_forecast_between_the_values_is_not_moved():
    quantiles = np.linspace(3.49, 3.51, 999)
    assert_array_equal(settled(support_of(np.tile([1.0, 2, 5], 40)), quantiles, error=0.001), quantiles)


@given(st.integers(0, 100), st.sampled_from([1e-6, 0.5, 1, 1000]), st.floats(0.01, 3))
def test_settled_quantiles_stay_in_order_and_settle_no_further(seed, step, error):
    random = np.random.default_rng(seed)
    support = support_of(step * random.negative_binomial(2, 0.2, 200))
    once = settled(support, step * np.sort(random.normal(8, 9, 999)), error=step * error)
    assert (np.diff(once) >= 0).all() and once[0] >= 0
    assert_allclose(settled(support, once, error=step * error), once, atol=1e-9 * step)


def test_only_a_tail_far_past_the_targets_is_drawn_in():
    extremes, normal = Extremes.of(np.random.default_rng(0).normal(size=300)), ndtri(np.arange(1, 1000) / 1000)
    inside, runaway, trend = Taper(extremes, extremes)(np.array([normal / 2, np.sinh(2 * normal) / 20, 50 + normal]))
    assert_array_equal(inside, normal / 2)
    assert extremes.edges[1] < runaway[-1] < 6 and (np.diff(runaway) > 0).all()
    assert_array_equal(trend, 50 + normal)


def test_a_continuous_target_is_left_alone():
    quantiles = np.linspace(-9, 9, 999)
    assert_array_equal(settled(support_of(np.random.default_rng(0).normal(size=100)), quantiles), quantiles)


def test_only_a_trend_from_outside_the_training_range_passes_a_cap():
    support, beyond = support_of(np.repeat(np.arange(1.0, 11), 10)), np.linspace(14, 16, 999).round()
    assert_array_equal(settled(support, beyond), 10)
    assert_array_equal(settled(support, beyond, x=1.5), beyond)


def test_counts_stop_at_zero_whatever_the_trend():
    assert_array_equal(settled(support_of(np.repeat(np.arange(10.0), 10)), np.linspace(-6, -4, 999), x=-1), 0)


@pytest.mark.parametrize(
    ("shape", "name"),
    [((rows.MOST_ROWS + 1, 1), "rows"), ((2, rows.MOST_COLUMNS + 1), "columns"), ((10**6, 201), "cells")],
)
def test_a_table_past_a_limit_is_refused(shape, name):
    with pytest.raises(ValueError, match=f"{name} once encoded, and the limit is"):
        TrainingRows(np.broadcast_to(0.0, shape), np.zeros(shape[1], bool), np.zeros(shape[0]), np.ones(shape[0]))


@given(st.integers(21, 300), st.integers(0, 100))
def test_every_row_is_routed_to_a_cell_that_holds_it(count, seed):
    random = np.random.default_rng(seed)
    points, cells = random.normal(size=(count, 3)), -(-count // 16)
    tree, members = partition(points, cells, 20, random)
    assert [len(set(rows)) for rows in members] == [20] * cells
    assert all(row in members[cell] for row, cell in enumerate(route(tree, points)))


def test_a_cell_is_filled_with_the_rows_nearest_to_it():
    random = np.random.default_rng(0)
    points = random.permutation(90)[:, None] * 1.0
    members = partition(points, 3, 40, random)[1]
    assert sorted(sorted(points[rows, 0]) for rows in members) == [list(range(a, a + 40)) for a in (0, 25, 50)]


@given(st.integers(1, 4), st.integers(0, 100))
def test_duplicates_stay_together_and_no_cell_is_empty(distinct, seed):
    random = np.random.default_rng(seed)
    kinds = random.integers(distinct, size=200)
    points = random.normal(size=(distinct, 3))[kinds]
    tree, members = partition(points, 10, 25, random)
    cells = route(tree, points)
    assert set(cells) == set(range(len(members)))
    assert all(len(set(cells[kinds == kind])) == 1 for kind in kinds)
