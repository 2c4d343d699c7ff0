import math

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tfmjax.benchmark.protocol import Protocol


@pytest.mark.parametrize("fold", [0, 3])
def test_a_large_table_gets_scoringbenchs_rows(fold):
    shuffled = np.random.RandomState(42).permutation(5000)
    test = np.sort(shuffled[1000 * fold : 1000 * (fold + 1)])
    train = np.setdiff1d(shuffled, test)

    got_train, got_test = Protocol().split(5000, fold)

    np.testing.assert_array_equal(got_train, np.random.default_rng(420294 + fold).choice(train, 2400, replace=False))
    np.testing.assert_array_equal(got_test, np.random.default_rng(420295 + fold).choice(test, 600, replace=False))


@settings(max_examples=20)
@given(st.integers(5, 3000))
def test_below_the_caps_each_row_is_tested_once_and_never_by_a_fit_that_saw_it(rows):
    folds = [Protocol().split(rows, fold) for fold in range(5)]
    assert sorted(np.concatenate([test for _, test in folds])) == list(range(rows))
    assert all(sorted([*train, *test]) == list(range(rows)) for train, test in folds)


@pytest.mark.parametrize("fold", range(5))
def test_no_group_and_no_instant_falls_on_both_sides(fold):
    labels = np.random.default_rng(0).integers(0, 13, 200)
    train, test = Protocol().split(200, fold, groups=labels)
    assert not set(labels[train]) & set(labels[test])
    train, test = Protocol().split(200, fold, time=labels)
    assert labels[train].max() < labels[test].min()


@pytest.mark.parametrize("rows", [11, 506, 5000])
def test_a_holdout_is_scikit_learns_split_of_all_the_rows_in_its_order(rows):
    shuffled, cut = np.random.RandomState(42).permutation(rows), math.ceil(0.3 * rows)
    train, test = Protocol(holdout=0.3).split(rows, 0)
    assert (list(train), list(test), Protocol(holdout=0.3).select()) == (
        list(shuffled[cut:]),
        list(shuffled[:cut]),
        [0],
    )


@pytest.mark.parametrize("settings", [{"holdout": 30}, {"holdout": 0}, {"train_rows": 100}])
def test_a_holdout_refuses_what_it_cannot_honour(settings):
    with pytest.raises(ValueError, match=next(iter(settings))):
        Protocol(**{"holdout": 0.3} | settings)


def test_impossible_folds_are_refused():
    with pytest.raises(ValueError, match="folds must be at least 2"):
        Protocol(cv_folds=1)
    with pytest.raises(ValueError, match="no fold 5"):
        Protocol().select([0, 5])


def test_a_holdout_tests_on_the_latest_times_or_on_whole_groups():
    labels = np.arange(100) % 10
    train, test = Protocol(holdout=0.2).split(100, 0, time=labels)
    assert set(labels[test]) == {8, 9} and len(train) == 80
    train, test = Protocol(holdout=0.2).split(100, 0, groups=labels)
    assert len(set(labels[test])) == 2 and not set(labels[test]) & set(labels[train]) and len(train) == 80
