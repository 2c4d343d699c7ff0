import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tfmjax.inference.rows import DuplicateGroups
from tfmjax.recipe import RecipeSettings
from tfmjax.recipe.split import LEAST_ROWS, MOST_HELD_ROWS, held_out_folds, held_out_split

tables = given(rows=st.integers(LEAST_ROWS, 300), labels=st.integers(10, 200), seed=st.integers(0, 10_000))
quick = settings(max_examples=30)


def folds_of(rows, groups=None, time=None, **options):
    return held_out_folds(np.arange(rows, dtype=float)[:, None], groups, time, RecipeSettings(**options))


def all_held(folds):
    return np.sort(np.concatenate([held for _, held in folds]))


@quick
@tables
def test_duplicate_rows_stay_on_one_side(rows, labels, seed):
    random = np.random.default_rng(seed)
    originals = np.where(random.random((labels, 3)) < 0.2, np.nan, random.normal(size=(labels, 3)))
    x = originals[random.integers(labels, size=rows)]
    folds = held_out_folds(x, None, None, RecipeSettings(random_state=seed))
    assert folds
    for train, held in folds:
        assert not {str(row) for row in x[train].tolist()} & {str(row) for row in x[held].tolist()}
        assert sorted([*train, *held]) == list(range(rows))


def test_signed_zeros_and_all_kinds_of_gap_are_equal():
    x = np.array([[0.0, np.nan], [-0.0, -np.nan], [0.0, -np.inf], [0.0, 0.0], [1e-300, np.nan]])
    labels = DuplicateGroups.of(x).label
    assert labels[0] == labels[1] == labels[2] and len(set(labels[2:])) == 3


@quick
@tables
def test_whole_groups_are_held_out(rows, labels, seed):
    groups = np.random.default_rng(seed).integers(labels, size=rows).astype(str)
    folds = folds_of(rows, groups, random_state=seed)
    assert len(folds) > 1
    assert not any(set(groups[train]) & set(groups[held]) for train, held in folds)


@quick
@tables
def test_slices_are_later_than_their_training_rows_and_the_first_is_the_latest(rows, labels, seed):
    time = np.random.default_rng(seed).integers(labels, size=rows)
    folds = folds_of(rows, time=time)
    assert all(time[train].max() < time[held].min() for train, held in folds)
    assert all(len(train) == (time < time[held].min()).sum() for train, held in folds)
    assert time[folds[0][1]].max() == time.max() or (time == time.max()).sum() < 5


def test_times_give_slices_from_the_later_half():
    assert [(len(train), held[0], held[-1]) for train, held in folds_of(100, time=np.arange(100))] == [
        (85, 85, 99),
        (70, 70, 99),
        (55, 55, 84),
    ]


def test_with_groups_and_times_late_groups_are_new_unless_all_groups_last():
    time, passing, lasting = np.arange(200), np.arange(200) // 14, np.arange(200) % 10
    train, held = folds_of(200, passing, time)[0]
    assert train.max() < held.min() and not set(passing[train]) & set(passing[held])
    assert len(folds_of(200, lasting, time)[0][0]) == 170


@quick
@given(rows=st.integers(100, 300), share=st.sampled_from([0.1, 0.2, 0.3, 0.4, 0.5]))
def test_cross_fitting_holds_out_each_row_of_a_small_table_once(rows, share):
    np.testing.assert_array_equal(all_held(folds_of(rows, held_out_share=share)), np.arange(rows))


@pytest.mark.parametrize(
    ("rows", "folds", "sizes"), [(800, None, [160] * 2), (2400, None, [480]), (2400, 2, [480] * 2), (100, 20, [20] * 5)]
)
def test_a_large_table_gets_one_slice_unless_more_are_asked_for(rows, folds, sizes):
    assert [len(held) for _, held in folds_of(rows, folds=folds)] == sizes


def test_a_long_table_spares_few_rows_but_samples_a_full_share_of_its_groups_or_times():
    rows = 50_000
    assert [tuple(map(len, fold)) for fold in folds_of(rows)] == [(rows - MOST_HELD_ROWS, MOST_HELD_ROWS)]
    (train, held), _, _ = folds_of(rows, time=np.arange(rows))
    assert len(held) == MOST_HELD_ROWS // 2 and train.max() == 42_499 and held.min() < 42_600 and held.max() > 49_900
    groups = np.arange(rows) % 10
    folds = folds_of(rows, groups)
    assert (
        set(groups[all_held(folds)]) < set(range(10)) and [len(held) for _, held in folds] == [MOST_HELD_ROWS // 2] * 3
    )


@pytest.mark.parametrize("seed", range(4))
def test_a_huge_group_is_trained_on_and_the_rest_are_held_out(seed):
    np.testing.assert_array_equal(all_held(folds_of(100, np.arange(100) < 10, random_state=seed)), np.arange(10))


def test_a_thin_first_slice_is_joined_by_the_next():
    time = np.repeat([0, 1, 2], [1200, 790, 10])
    assert [len(held) for _, held in folds_of(2000, time=time)] == [10, 800]


def test_tables_that_cannot_spare_rows_get_no_fold():
    assert folds_of(LEAST_ROWS - 1) == folds_of(100, np.zeros(100)) == folds_of(100, time=np.zeros(100)) == []
    train, held = held_out_split(np.ones((100, 2)), None, None, 0)
    assert (len(train), len(held)) == (100, 0)


def test_the_seed_alone_picks_the_rows():
    first, again, other = (folds_of(100, random_state=seed)[0][1].tolist() for seed in (1, 1, 2))
    assert first == again != other
