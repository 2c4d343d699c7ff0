import typing

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tfmjax.benchmark import perturbations
from tfmjax.benchmark.protocol import Protocol
from tfmjax.benchmark.sources import Task


def fold(seed=0):
    """The target is a U in `strong`, which no correlation would find. `leak` is stronger still, and has gaps."""
    rng = np.random.default_rng(seed)
    strong, weak = rng.normal(size=(2, 500))
    y = strong**2 + 0.2 * weak
    frame = pd.DataFrame({"id": [f"r{row}" for row in range(500)], "weak": weak, "strong": strong, "flag": weak > 0})
    frame["leak"] = pd.Series(pd.qcut(y, 20).astype(str)).mask(np.arange(500) % 50 == 0)
    task = Task(frame, y, {"groups": np.arange(500)})
    return task.take(np.arange(300)), task.take(np.arange(300, 500))


def perturbed(name, seed=0):
    return perturbations.PERTURBATIONS[name](*fold(seed), np.random.default_rng(seed))


def test_the_flag_offers_every_perturbation():
    choices = typing.get_args(typing.get_args(typing.get_type_hints(Protocol)["perturbation"])[0])
    assert choices == tuple(perturbations.PERTURBATIONS)


def test_gaps_blank_the_strongest_complete_column_in_the_queries_alone():
    (train, test), (new_train, new_test) = fold(), perturbed("gaps")
    pd.testing.assert_frame_equal(new_train.frame, train.frame)
    pd.testing.assert_frame_equal(new_test.frame, test.frame.assign(strong=np.nan))


def test_one_target_is_wild():
    y = fold()[0].y
    moves = perturbed("wild_target")[0].y - y
    assert np.abs(moves[moves != 0]) == pytest.approx([1000 * (y.max() - y.min())])


def test_near_copies_share_a_target_and_a_group_and_are_not_equal():
    train, copied = fold()[0], perturbed("near_copies")[0]
    originals = copied.structure["groups"]
    assert list(pd.Series(originals).value_counts()) == [3] * 100
    np.testing.assert_array_equal(copied.y, train.y[originals])
    assert np.std(copied.frame["strong"] - train.frame["strong"].to_numpy()[originals]) == pytest.approx(1e-4, rel=0.3)
    assert copied.frame["flag"].dtype == bool


@settings(max_examples=10, deadline=None)
@given(st.integers(0, 1000))
def test_every_query_lies_beyond_the_training_range(seed):
    train, test = perturbed("beyond_range", seed)
    assert len(train.y) == 240
    assert not test.frame["strong"].between(train.frame["strong"].min(), train.frame["strong"].max()).any()


@pytest.mark.parametrize("seed", range(4))
def test_a_column_that_is_mostly_one_extreme_still_has_a_beyond(seed):
    x = np.tile([0, 0, 0, 0, 0, 0, 0, 0, 1, 2], 10)
    task = Task(pd.DataFrame({"x": x}), x * 1.0, {})
    train, test = perturbations.beyond_range(task, task, np.random.default_rng(seed))
    assert sorted([sorted(set(train.y)), sorted(set(test.y))]) == [[0], [1, 2]]


def test_a_table_without_numbers_has_gaps_and_no_range():
    task = Task(pd.DataFrame({"word": list("abab")}), np.arange(4.0), {})
    assert perturbations.gaps(task, task, None)[1].frame["word"].isna().all()
    with pytest.raises(ValueError, match="no column that this perturbation can use"):
        perturbations.beyond_range(task, task, None)


@pytest.mark.parametrize("name", perturbations.PERTURBATIONS)
def test_the_test_targets_decide_nothing_and_the_input_is_left_alone(name):
    train, test = fold()
    blind = Task(test.frame, np.full(200, np.nan), test.structure)
    for side, again in zip(
        perturbations.PERTURBATIONS[name](train, blind, np.random.default_rng(0)), perturbed(name), strict=True
    ):
        pd.testing.assert_frame_equal(side.frame, again.frame)
    for side, fresh in zip((train, test), fold(), strict=True):
        pd.testing.assert_frame_equal(side.frame, fresh.frame)
        np.testing.assert_array_equal(side.y, fresh.y)


def test_every_model_and_every_run_meets_the_same_fault(run, fits):
    for name in ("first", "second"):
        models = ["one=toy_models:Line", "other=toy_models:Line:spread=2"]
        run(*models, name=name, tables=["a"], only_folds=[0], protocol=Protocol(perturbation="wild_target"))
    assert np.abs(fits[0]["y"]).max() > 1000
    np.testing.assert_array_equal([fit["y"] for fit in fits], [fits[0]["y"]] * 4)
