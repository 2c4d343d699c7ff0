import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tfmjax.training import schedule
from tfmjax.training.schedule import Budget, Position
from tfmjax.training.settings import TrainSettings


def curve(field, **options):
    run = TrainSettings(learning_rate=1.0, **options)
    return np.array([getattr(schedule.rates(run, Position(step)), field) for step in range(run.steps)])


def test_the_rate_warms_up_stays_flat_and_falls_linearly():
    expected = np.r_[np.arange(1, 11) / 10, np.ones(790), (np.arange(200, 0, -1) - 0.5) / 200]
    np.testing.assert_allclose(curve("learning_rate", steps=1000, warmup_steps=10, decay_share=0.2), expected, 1e-6)


@settings(derandomize=True, deadline=None, max_examples=40)
@given(st.integers(1, 200), st.integers(0, 5000), st.floats(0, 0.8))
def test_every_step_learns_and_a_long_warm_up_is_cut_to_a_tenth(steps, warmup_steps, decay_share):
    rates = curve("learning_rate", steps=steps, warmup_steps=warmup_steps, decay_share=decay_share)
    assert ((rates > 0) & (rates <= 1)).all()
    assert steps < 20 or rates[steps // 10 + 1] == 1


@pytest.mark.parametrize("steps", [20, 200, 5000])
def test_the_average_rests_on_the_last_part_of_a_run_of_any_length(steps):
    weight_of_first_half = np.prod(1 - curve("average_weight", steps=steps)[steps // 2 :].astype(float))
    assert weight_of_first_half < 1e-3


def test_the_penalty_applies_only_to_a_run_that_starts_from_a_checkpoint(tmp_path):
    assert curve("l2_penalty", steps=1) == 0
    assert curve("l2_penalty", steps=1, init_from=tmp_path) == np.float32(0.003)


def test_the_schedule_spans_what_start_up_leaves_of_the_budget():
    budget = Budget(2, Position(seconds=40))
    assert [budget.time_share(seconds) for seconds in (40, 60, 120, 500)] == [0, 0.25, 1, 1]


def test_a_resumed_budget_goes_on_from_its_share_and_ends_on_time():
    budget = Budget(2, Position(step=7, seconds=100, time_share=0.5))
    assert [budget.time_share(seconds) for seconds in (100, 110, 120)] == [0.5, 0.75, 1]


def test_a_start_up_longer_than_the_budget_still_leaves_a_tenth_of_it_to_train():
    assert Budget(1, Position(seconds=300)).time_share(303) == 0.5


def test_only_the_last_thousand_steps_count_towards_the_stop():
    position = Position()
    for step in (3, 500, 1002, 1003):
        position.record_skip(step)
    assert (position.skipped, position.recent_skips) == (4, [500, 1002, 1003])
