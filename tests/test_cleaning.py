"""What is set aside before a fit and, as much, what is not."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_array_equal

from tfmjax.cleaning import clean
from tfmjax.cleaning.copies import surplus_copies
from tfmjax.cleaning.outliers import likely_codes, wild_values
from tfmjax.cleaning.row_numbers import is_sorted_by
from tfmjax.inference import TrainingRows

seeds = st.integers(0, 1000)


def table(x, y):
    return TrainingRows(x, np.zeros(x.shape[1], bool), y, np.ones(len(y)))


@pytest.mark.parametrize("rows", [30, 300, 3000])
def test_a_true_heavy_tail_keeps_its_far_values(rows):
    random = np.random.default_rng(0)
    draws = [random.standard_cauchy((200, rows)), random.pareto(1.5, (200, rows)), random.lognormal(0, 2, (200, rows))]
    assert np.mean([wild_values(values).any() for values in np.concatenate(draws)]) < 0.015


@settings(max_examples=30)
@given(seeds, st.floats(1e-9, 1e12), st.floats(-1e6, 1e6), st.sampled_from([-1e9, -300, 300, 1e200]))
def test_a_gross_error_is_found_in_any_units(seed, scale, offset, wild):
    values = np.random.default_rng(seed).normal(size=200)
    values[[7, 8]] = wild, np.nan
    assert np.flatnonzero(wild_values(scale * (values + offset))).tolist() == [7]


@pytest.mark.parametrize("events", [1, 2, 5, 40])
def test_rare_amounts_among_zeros_are_not_wild(events):
    assert not wild_values(np.r_[np.zeros(300), 1000 + np.arange(events)]).any()


def test_a_row_that_is_far_out_in_a_column_and_in_the_target_stays_whole():
    x = np.random.default_rng(0).normal(size=(100, 2))
    x[3, 0], x[4, 1] = 1e4, 1e4
    cleaning, rows = clean(table(x, 2 * x[:, 0]))
    assert len(rows) == 100 and np.argwhere(np.isnan(rows.x)).tolist() == [[4, 1]]
    assert_array_equal(cleaning.apply(x), x)


@pytest.mark.parametrize(("value", "codes"), [(-200, [-200]), (999, [999]), (99.9, [99.9]), (1000, []), (0, [])])
def test_only_a_far_value_that_is_written_as_a_code_is_one(value, codes):
    assert likely_codes(np.r_[np.linspace(20, 30, 94), np.full(6, value)]) == codes


def test_a_value_that_the_features_foretell_is_real_whatever_it_looks_like():
    x = np.random.default_rng(0).normal(size=(300, 3))
    assert len(clean(table(x, np.where(x[:, 1] > 1.5, 999, 20 + x[:, 0])))[1]) == 300


@settings(max_examples=15)
@given(seeds, st.sampled_from([0, 1e-6, 1e-3]), st.integers(2, 6), st.integers(2, 12))
def test_many_copies_are_thinned_and_every_original_stays(seed, jitter, times, columns):
    random = np.random.default_rng(seed)
    source = random.permutation(np.repeat(np.arange(100), times))
    x = random.normal(size=(100, columns))[source] + jitter * random.normal(size=(len(source), columns))
    kept = source[~surplus_copies(x, random.normal(size=100)[source])]
    assert len(set(kept)) == 100 and len(kept) <= 100 + 0.25 * len(source)


def test_replicates_dense_samples_and_rare_events_are_no_copies():
    random = np.random.default_rng(0)
    design, dense = np.repeat(random.normal(size=(100, 3)), 3, axis=0), random.random((3000, 1))
    assert not surplus_copies(design, design[:, 0] + 0.3 * random.normal(size=300)).any()
    assert not surplus_copies(design, 1.0 * (random.random(300) < 0.02)).any()
    assert not surplus_copies(dense, np.sin(dense[:, 0])).any()


@given(seeds)
def test_sorted_rows_are_told_from_a_trend_or_a_running_total(seed):
    number, noise = np.arange(200.0), np.random.default_rng(seed).normal(size=200)
    assert is_sorted_by(np.sort(noise), number) and is_sorted_by(-np.sort(noise).round(), number)
    assert not any(is_sorted_by(y, number) for y in (number, number**2, number + noise, np.cumsum(5 + noise)))


def test_a_far_cell_stays_where_its_rows_target_is_far_too():
    x = np.random.default_rng(0).lognormal(size=(1000, 2))
    x[:2, 0] = 20_000, 900
    y = x[:, 0] + np.random.default_rng(1).lognormal(0, 1.7, 1000)
    assert_array_equal(clean(TrainingRows(x, np.zeros(2, bool), y, np.ones(1000)))[1].x, x)
