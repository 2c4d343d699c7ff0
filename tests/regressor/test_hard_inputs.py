"""Inputs that break other tools of this kind."""

import tracemalloc

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from tfmjax import TFMRegressor, threads
from tfmjax.scores import crps

NAMES = ["age", "area", "height", "depth"]


def assert_sound(quantiles):
    assert np.isfinite(quantiles).all()
    assert (np.diff(quantiles, axis=1) >= 0).all()


def widths(model, x):
    return np.diff(model.predict_interval(x), axis=1)[:, 0]


def with_cell(x, value):
    x = x.copy()
    x[3, 1] = value
    return x


@pytest.mark.parametrize("recipe", [False, True])
def test_a_constant_target_is_forecast_exactly(plain, recipe):
    forecast = TFMRegressor(recipe=recipe).fit(plain.x, np.full(200, 7.5)).predict_distribution(plain.new_x)
    assert_array_equal(forecast.quantiles, 7.5)
    assert_array_equal([forecast.crps(7.5), forecast.crls(7.5)], 0)


def test_a_large_offset_in_the_target_only_shifts_the_quantiles(plain, bare):
    assert_allclose(bare(plain.x, 1e9 + plain.y).predict_quantiles(plain.new_x) - 1e9, plain.q, atol=1e-3, rtol=0)


def test_a_column_of_epoch_seconds_is_as_good_as_a_centred_one(plain, bare):
    epoch = np.array([0, 1.7e9, 0, 0])
    assert_allclose(bare(plain.x + epoch, plain.y).predict_quantiles(plain.new_x + epoch), plain.q, atol=1e-3, rtol=0)


@pytest.mark.parametrize("scale", [1e-9, 1e12])
def test_quantiles_scale_with_the_target(plain, bare, scale):
    assert_allclose(bare(plain.x, scale * plain.y).predict_quantiles(plain.new_x) / scale, plain.q, atol=1e-4, rtol=0)


def test_the_full_recipe_scores_the_same_in_any_units(plain):
    def score(scale, offset):
        model = TFMRegressor().fit(plain.x, scale * plain.y + offset)
        return crps((model.predict_quantiles(plain.new_x) - offset) / scale, plain.new_y).mean()

    assert_allclose([score(1e-9, 0), score(1, 1e9)], score(1, 0), rtol=0.01)


def test_an_exploding_positive_target_stays_finite_and_positive(plain, bare):
    quantiles = bare(plain.x, np.exp(5 * plain.y)).predict_quantiles(plain.new_x)
    assert_sound(quantiles)
    assert quantiles.min() >= 0


@pytest.mark.parametrize("value", [1e300, np.inf])
def test_one_huge_training_cell_costs_little(plain, bare, value):
    quantiles = bare(with_cell(plain.x, value), plain.y).predict_quantiles(plain.new_x)
    assert_sound(quantiles)
    assert crps(quantiles, plain.new_y).mean() < 1.05 * crps(plain.q, plain.new_y).mean()


@pytest.mark.parametrize("value", [1e300, np.inf])
def test_one_huge_query_cell_leaves_other_rows_alone(plain, value):
    quantiles = plain.model.predict_quantiles(with_cell(plain.new_x, value))
    assert_sound(quantiles)
    assert_allclose(np.delete(quantiles, 3, axis=0), np.delete(plain.q, 3, axis=0), atol=1e-3)


def test_infinity_counts_as_missing(plain):
    assert_array_equal(*(plain.model.predict(with_cell(plain.new_x, value)) for value in (-np.inf, np.nan)))


@pytest.mark.parametrize("value", [np.nan, np.inf, "high", None])
def test_a_bad_target_is_refused_with_its_count_and_first_position(plain, bare, value):
    y = list(plain.y)
    y[17] = y[40] = value
    with pytest.raises(ValueError, match=r"2 of its 200 values .* position 17"):
        bare(plain.x, y)


def test_an_empty_column_changes_nothing(plain, bare):
    x, new_x = (np.insert(table, 2, np.nan, axis=1) for table in (plain.x, plain.new_x))
    assert_array_equal(bare(x, plain.y).predict_quantiles(new_x), plain.q)


def test_mixed_types_fit_and_carry_their_signal(plain, bare):
    kind, flag = np.arange(200) % 4, plain.x[:, 0] > 0
    frame = pd.DataFrame(
        {
            "mixed": np.array([1, "a", None, 2.5], object)[kind],
            "count": pd.array([None if n % 7 == 0 else n % 5 for n in range(200)], dtype="Int64"),
            "flag": flag,
            "label": pd.Categorical(np.where(plain.x[:, 1] > 0, "up", "down")),
        }
    )
    y = np.array([0, 3, -3, 1])[kind] + 2 * flag + 0.3 * plain.x[:, 2]
    model = bare(frame[:150], y[:150])
    assert_sound(model.predict_quantiles(frame[150:]))
    assert model.score(frame[150:], y[150:]) > 0.9


def test_dates_are_used_as_time_however_they_are_written(plain, bare):
    days = pd.Series(pd.date_range("2021-01-04 12:00", periods=230, freq="4D", tz="Europe/Berlin"))
    season = np.sin(2 * np.pi * days.dt.day_of_year / 365)
    y = (np.arange(230) / 100 + season + 2 * (days.dt.day_of_week >= 5) + 0.1 * plain.new_x[:230, 0]).to_numpy()
    days[5] = pd.NaT
    written = pd.Series([None if day is pd.NaT else day.isoformat() for day in days])
    typed, as_strings = (
        bare(column[:200].to_frame("day"), y[:200]).predict(column[200:].to_frame("day")) for column in (days, written)
    )
    assert_array_equal(typed, as_strings)
    assert np.abs(typed - y[200:]).mean() < 0.5 * np.abs(y[:200].mean() - y[200:]).mean()


def test_an_unseen_level_is_no_narrower_than_a_known_one(plain, bare):
    shop = np.arange(200) % 3
    frame = pd.DataFrame(plain.x, columns=NAMES).assign(shop=np.array(["a", "b", "c"])[shop])
    model, new = bare(frame, plain.y + shop), pd.DataFrame(plain.new_x, columns=NAMES)
    assert_sound(model.predict_quantiles(new.assign(shop="z")))
    unseen, *known = (widths(model, new.assign(shop=level)) for level in "zabc")
    # Past a column's range, a level whose forecast also leaves the targets' range can be the widest.
    outside = model.outside_training(new.assign(shop="a"))
    assert (unseen >= np.where(outside, np.mean(known, axis=0), np.max(known, axis=0))).all()
    assert outside.mean() < 0.05


def test_columns_are_matched_by_name(plain, bare):
    model, new = bare(pd.DataFrame(plain.x, columns=NAMES), plain.y), pd.DataFrame(plain.new_x, columns=NAMES)
    assert_array_equal(model.predict_quantiles(new[NAMES[::-1]].assign(remark="extra")), plain.q)
    with pytest.raises(ValueError, match=r"no column 'height'\. Did you mean 'Height '"):
        model.predict(new.rename(columns={"height": "Height "}))


def test_a_row_is_forecast_the_same_alone_and_among_others(plain, draw_rows):
    crowd = draw_rows(1001, seed=2)[0]
    alone, among = plain.model.predict_quantiles(crowd[700:701]), plain.model.predict_quantiles(crowd)[700:701]
    assert_allclose(alone, among, atol=1e-3, rtol=0)


def test_predicting_twice_agrees_and_a_second_fit_forgets_the_first(plain, bare):
    assert_array_equal(plain.model.predict_quantiles(plain.new_x), plain.q)
    model = bare(pd.DataFrame(plain.new_x, columns=NAMES), 100 * plain.new_y).fit(plain.x, plain.y)
    assert_array_equal(model.predict_quantiles(plain.new_x), plain.q)
    assert not hasattr(model, "feature_names_in_")


def test_memory_beyond_the_output_stays_flat_for_many_query_rows(plain, bare, draw_rows, tiny_checkpoint, monkeypatch):
    monkeypatch.setattr(threads, "cores", lambda: 1)  # With several, the peak depends on which steps coincide.
    model, peaks = bare(plain.x[:100], plain.y[:100], checkpoint=tiny_checkpoint), []
    model.predict(plain.new_x)
    for rows in (7_000, 70_000):
        x = draw_rows(rows, seed=3)[0]
        tracemalloc.start()
        intervals = model.predict_interval(x)
        peaks.append(tracemalloc.get_traced_memory()[1] - intervals.nbytes - x.nbytes)
        tracemalloc.stop()
    assert peaks[1] < 1.25 * peaks[0]


@pytest.mark.parametrize(("rows", "columns"), [(2, 4), (5, 4), (12, 4), (12, 1), (5, 8)])
def test_a_tiny_table_gets_wide_intervals_and_the_report_says_what_was_skipped(plain, rows, columns):
    x, new_x = (np.hstack([table, table[::-1]])[:, :columns] for table in (plain.x, plain.new_x))
    model = TFMRegressor().fit(x[:rows], plain.y[:rows])
    assert_sound(model.predict_quantiles(new_x))
    assert np.median(widths(model, new_x)) > np.median(widths(plain.model, plain.new_x))
    assert "skipped" in str(model.fit_report_)


def test_levels_come_in_the_order_asked_and_never_cross(plain):
    assert_sound(plain.q)
    assert_allclose(plain.model.predict(plain.new_x, quantiles=[0.9, 0.1, 0.5]), plain.q[:, [899, 99, 499]])


def test_a_level_beyond_the_grid_lies_in_a_finite_tail(plain):
    low, high = plain.model.predict_quantiles(plain.new_x, [1e-5, 1 - 1e-5]).T
    assert np.isfinite([low, high]).all()
    assert (low < plain.q[:, 0]).all() and (high > plain.q[:, -1]).all()


@pytest.mark.parametrize("level", [0.0, 1.0, 1.2])
def test_an_impossible_level_is_named(plain, level):
    with pytest.raises(ValueError, match=f"got {level}"):
        plain.model.predict_quantiles(plain.new_x, [0.5, level])


def test_a_trend_continues_past_the_training_range_with_widening_intervals(plain, bare):
    x = np.linspace(0, 10, 200)[:, None]
    model, later = bare(x, 2 * x[:, 0] + 0.5 * plain.x[:, 2]), np.array([[5.0], [12], [15]])
    assert_allclose(model.predict(later), [10, 24, 30], rtol=0.1)
    assert (np.diff(widths(model, later)) > 0).all()
