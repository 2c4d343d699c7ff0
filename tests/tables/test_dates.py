import datetime
import re

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tfmjax.tables import TableEncoder
from tfmjax.tables.frames import as_times

DAYS = pd.Series(pd.date_range("2022-01-03", periods=800, freq="D"))
HOURS = DAYS + pd.to_timedelta(np.arange(800) % 20 + 4, unit="h")
BERLIN = HOURS.dt.tz_localize("Europe/Berlin")
DATE_FORMATS = ["%Y-%m-%d", "%d.%m.%Y", "%m/%d/%Y", "%d/%m/%y", "%d-%m-%y", "%m/%d/%y", "%Y/%m/%d", "%d %B %Y"]
DATE_FORMATS += ["%b %d, %Y", "%d-%b-%Y", "%d-%b-%y", "%d%b%Y", "%A, %d %B %Y", "%Y年%m月%d日", "%G-W%V-%u"]
CLOCK_FORMATS = ["", " %H:%M", " %H:%M:%S", " %I:%M:%S %p", ", %I:%M%p", " %H:%M:%S.%f", " %H:%M UTC", " %H:%M+05:30"]


def fit(column, **options):
    return TableEncoder(**options).fit(pd.DataFrame({"a": column}))


def encode(column, later=None, **options):
    return fit(column, **options).transform(pd.DataFrame({"a": column if later is None else later}))


def test_a_date_gives_trend_season_and_weekday():
    trend, sine, cosine, weekday = encode(DAYS).T
    np.testing.assert_array_equal(trend, [(day.date() - datetime.date(1970, 1, 1)).days for day in DAYS])
    np.testing.assert_allclose(cosine + 1j * sine, np.exp(2j * np.pi * (DAYS.dt.day_of_year - 1) / 365), atol=0.02)
    np.testing.assert_array_equal(weekday, (DAYS.dt.day_of_week - 3) % 7)


def test_only_the_trend_of_a_date_is_marked_as_one():
    encoder = TableEncoder().fit(pd.DataFrame({"x": range(800), "day": DAYS, "clock": HOURS.dt.time}))
    assert encoder.trend_.tolist() == [False, True] + [False] * 6


@settings(max_examples=60)
@given(
    st.lists(st.datetimes(datetime.datetime(2019, 1, 1), datetime.datetime(2026, 1, 1)), max_size=8),
    st.sampled_from(DATE_FORMATS),
    st.sampled_from(CLOCK_FORMATS),
    st.randoms(),
)
def test_dates_in_any_convention_and_order_give_the_same_values(stamps, date_format, clock_format, random):
    stamps = [*stamps, datetime.datetime(2023, 5, 1), datetime.datetime(2024, 3, 28, 18, 30), None]
    random.shuffle(stamps)
    typed = pd.Series(stamps).dt.floor("min" if clock_format else "D")
    np.testing.assert_allclose(encode(typed.dt.strftime(date_format + clock_format)), encode(typed), rtol=0, atol=1e-9)


@pytest.mark.parametrize(
    ("step", "form"),
    [
        ("MS", "%b %Y"),
        ("MS", "%b-%y"),
        ("MS", "%B %Y"),
        ("MS", "%Y-%m"),
        ("MS", "%m/%Y"),
        ("MS", "%YM%m"),
        ("QS", "%YQ%q"),
        ("QS", "Q%q %Y"),
        ("7h", "%Y%m%dT%H%M%S"),
        ("7h", "%Y-%m-%dT%HZ"),
        ("7h", "%d.%m.%Y %H.%M"),
        ("7h", "%a %b %d %H:%M:%S CET %Y"),
        ("7h", "%d/%m/%Y %H:%M America/New_York"),
        ("7h", "%Y-%m-%d %H:%M EST"),
    ],
)
def test_months_quarters_and_named_zones_are_dates(step, form):
    typed = pd.Series(pd.date_range("2021-01-01", periods=60, freq=step))
    np.testing.assert_array_equal(encode(typed.dt.to_period("s").dt.strftime(form)), encode(typed))


@pytest.mark.parametrize("cell", ["28. März 2024", "28 mars 2024", "28 de marzo de 2024", "28-mrt-24", "28 марта 2024"])
def test_months_may_be_named_in_other_languages(cell):
    assert encode([cell]).tolist() == encode(["2024-03-28"]).tolist()


@pytest.mark.parametrize("cells", [["9:00-12:00", "8:00-13:00"], ["12-3456", "11-9876"], ["Maya 2020", "Mark 2021"]])
def test_labels_that_resemble_dates_stay_categories(cells):
    assert fit(cells).kinds_ == {"a": ["categories"]}


def test_periods_and_arrow_types_are_time():
    for column in (DAYS.dt.to_period("D"), DAYS.astype(pd.ArrowDtype(pa.date32())), DAYS.dt.date):
        np.testing.assert_array_equal(encode(column), encode(DAYS))
    waits = pd.Series([datetime.timedelta(minutes=2), None], dtype=pd.ArrowDtype(pa.duration("s")))
    np.testing.assert_array_equal(encode(waits), [[120], [np.nan]])


def test_a_time_of_day_is_a_cycle_and_a_long_duration_is_not():
    for column in (["18:30", "6:00"], ["6:30 pm", "6:00 AM"], [datetime.time(18, 30), datetime.time(6)]):
        angles = 2 * np.pi * np.array([18.5, 6]) / 24
        np.testing.assert_allclose(encode(column).T, [[18.5 / 24, 0.25], np.sin(angles), np.cos(angles)], atol=1e-12)
    assert encode(["36:00:00", "2 days 06:00:00"]).tolist() == [[1.5], [2.25]]


def test_short_years_stay_together_across_a_century():
    born = pd.Series(pd.date_range("1950-01-20", "2005-01-01", periods=50)).dt.floor("D")
    np.testing.assert_array_equal(encode(born.dt.strftime("%d/%m/%y")), encode(born))


def test_hour_and_weekday_follow_the_columns_own_zone():
    expected = encode(HOURS)
    for column in (BERLIN, BERLIN.map(pd.Timestamp.isoformat), BERLIN.dt.strftime("%Y-%m-%d %H:%M Europe/Berlin")):
        np.testing.assert_array_equal(encode(column), expected)
    for later in (BERLIN.dt.tz_convert("Asia/Tokyo"), BERLIN.dt.tz_convert("UTC").astype(str), HOURS):
        np.testing.assert_array_equal(encode(BERLIN, later), expected)


def test_offsets_alone_place_summer_time_but_no_other_zone():
    written = BERLIN.astype(str)
    np.testing.assert_array_equal(encode(written[:60], written)[:, 0], encode(HOURS)[:, 0])
    with pytest.raises(ValueError, match="time zone that training did not hold"):
        encode(written, BERLIN.dt.tz_convert("UTC"))


def test_a_later_table_may_spell_its_dates_in_any_way_that_leaves_no_doubt():
    training = [*DAYS.astype(str), "unknown", "pending"]
    for cell in ("28/03/2024", "3/28/24", "28 March 2024", "20240328"):
        np.testing.assert_array_equal(encode(training, [cell]), encode(training, ["2024-03-28"]))
    assert encode(DAYS.dt.strftime("%d/%m/%Y"), ["01/02/2024"])[0, 0] == 19754


@pytest.mark.parametrize(
    ("form", "cell"),
    [("%Y-%m-%d", "01/02/2024"), ("%Y-%m-%d", "45379"), ("%Y-%m-%d", "18:30"), ("%m/%d/%Y", "28/03/2024")],
)
def test_a_later_cell_that_cannot_be_read_for_sure_is_refused(form, cell):
    with pytest.raises(ValueError, match=re.escape(f"{cell!r} at position 1")):
        encode([*DAYS.dt.strftime(form), "pending"], ["2024-01-01", cell])


def test_an_impossible_date_in_training_is_refused():
    with pytest.raises(ValueError, match="'2024-02-30' at position 800"):
        fit([*DAYS.astype(str), "2024-02-30"])
    with pytest.raises(ValueError, match="'28/03/2024' at position 1"):
        fit(["03/29/2024", "28/03/2024", "03/30/2024"])


def test_doubtful_dates_are_refused_until_dayfirst_is_set():
    written = ["01/02/2024", "01/03/2024"]
    with pytest.raises(ValueError, match=r"'01/02/2024'.*dayfirst"):
        encode(written)
    assert np.diff(encode(written, dayfirst=True)[:, 0]) == 29
    assert np.diff(encode(written, dayfirst=False)[:, 0]) == 1
    with pytest.raises(ValueError, match="dayfirst"):
        encode(DAYS.dt.strftime("%y-%m-%d"))
    np.testing.assert_array_equal(encode(DAYS.dt.strftime("%y-%m-%d"), dayfirst=False), encode(DAYS))


def test_times_keep_their_order_and_need_every_row():
    assert np.argsort(as_times(["13.01.2024", "02.12.2023", "01.02.2024"], 3)).tolist() == [1, 0, 2]
    assert np.argsort(as_times(["2024-01-01T09:00-05:00", "2024-01-01T12:00Z"], 2)).tolist() == [1, 0]
    with pytest.raises(ValueError, match="position 1"):
        as_times([1, None, 2], 3)
