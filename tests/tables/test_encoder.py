import datetime
import decimal
import json

import numpy as np
import pandas as pd
import polars as pl
import pytest
from skrub import StringEncoder

from tfmjax.tables import TableEncoder
from tfmjax.tables.frames import as_times
from tfmjax.tables.text import COMPONENTS

DAYS = pd.Series(pd.date_range("2022-01-03", periods=800, freq="D"))
REVIEWS = [f"a {mood} {thing}, number {n}" for mood in ("fine", "poor") for thing in ("pen", "cup") for n in range(15)]


def encode(column, **options):
    return TableEncoder(**options).fit_transform(pd.DataFrame({"a": column}))


def test_each_type_becomes_numbers_or_codes():
    frame = pd.DataFrame(
        {
            "mixed": pd.Series([1, "a", None, 2.5], dtype=object),
            "nullable": pd.array([1, None, 3, 4], dtype="Int64"),
            "flag": [True, False, True, True],
            "flag_with_gap": [True, None, False, True],
            "label": pd.Categorical([20, 10, None, 20]),
            "money": [decimal.Decimal("1.5"), None, decimal.Decimal(2), decimal.Decimal(3)],
            "wait": pd.to_timedelta([1, 2, None, 3], unit="min"),
            "huge": [np.inf, 1e300, -np.inf, 0],
            "empty": np.nan,
        }
    )
    encoder, gap = TableEncoder(), np.nan
    expected = [
        [0, 2, gap, 1],
        [1, gap, 3, 4],
        [1, 0, 1, 1],
        [1, gap, 0, 1],
        [1, 0, gap, 1],
        [1.5, gap, 2, 3],
        [60, 120, gap, 180],
        [gap, 1e300, gap, 0],
    ]
    np.testing.assert_array_equal(encoder.fit_transform(frame).T, expected)
    assert encoder.sources_[encoder.categorical_].tolist() == ["mixed", "label"]


def test_polars_and_pandas_give_the_same_features():
    columns = {
        "number": [1, None, 3],
        "word": ["a", None, "b"],
        "flag": [True, None, False],
        "day": [datetime.date(2020, 1, 1), None, datetime.date(2022, 5, 3)],
    }
    polars = pl.DataFrame(columns).with_columns(pl.col("word").cast(pl.Categorical))
    np.testing.assert_array_equal(*(TableEncoder().fit_transform(table) for table in (polars, pd.DataFrame(columns))))


def test_a_level_is_matched_whatever_its_type_and_a_new_one_is_minus_one():
    encoder = TableEncoder().fit(pd.DataFrame({"a": ["1", "2", "x", "\u00e9"]}))
    assert encoder.transform(pd.DataFrame({"a": [2.0, 7.0]})).ravel().tolist() == [1, -1]
    assert encoder.transform(pd.DataFrame({"a": [" x", "e\u0301"]})).ravel().tolist() == [2, 3]


def test_a_few_words_among_numbers_leave_the_numbers_intact():
    features = encode(["1,5", "2,5", "<1", "4", "5", "n/a", "7"])
    np.testing.assert_array_equal(features.T, [[1.5, 2.5, np.nan, 4, 5, np.nan, 7], [1, 1, 0, 1, 1, 1, 1]])


def test_a_word_where_training_held_numbers_is_refused():
    encoder = TableEncoder().fit(pd.DataFrame({"area": [1.0, 2.0]}))
    with pytest.raises(ValueError, match="'area' held numbers in training, but has 'big' at position 1"):
        encoder.transform(pd.DataFrame({"area": ["3", "big"]}))


def test_a_date_gives_trend_season_and_weekday():
    trend, sine, cosine, weekday = encode(DAYS).T
    np.testing.assert_array_equal(trend, [(day.date() - datetime.date(1970, 1, 1)).days for day in DAYS])
    np.testing.assert_allclose(cosine + 1j * sine, np.exp(2j * np.pi * (DAYS.dt.day_of_year - 1) / 365), atol=0.02)
    np.testing.assert_array_equal(weekday, (DAYS.dt.day_of_week - 3) % 7)


@pytest.mark.parametrize("form", ["%Y-%m-%d", "%d.%m.%Y", "%m/%d/%Y", "%d/%m/%y", "%d %B %Y", "%b %d, %Y", "%Y/%m/%d"])
def test_written_dates_are_dates(form):
    np.testing.assert_array_equal(encode(DAYS.dt.strftime(form)), encode(DAYS))


def test_an_instant_is_the_same_in_any_zone_or_as_a_string():
    berlin = (
        (DAYS + pd.to_timedelta(np.arange(800) % 24, unit="h")).dt.tz_localize("UTC").dt.tz_convert("Europe/Berlin")
    )
    berlin[5] = pd.NaT
    expected = encode(berlin)
    assert np.isnan(expected[5]).all()
    np.testing.assert_array_equal(encode(berlin.dt.tz_convert("Asia/Tokyo")), expected)
    np.testing.assert_array_equal(encode([None if day is pd.NaT else day.isoformat() for day in berlin]), expected)


def test_doubtful_dates_are_refused_until_dayfirst_is_set():
    written = ["01/02/2024", "01/03/2024"]
    with pytest.raises(ValueError, match=r"'01/02/2024'.*dayfirst"):
        encode(written)
    assert np.diff(encode(written, dayfirst=True)[:, 0]) == 29
    assert np.diff(encode(written, dayfirst=False)[:, 0]) == 1


def test_times_keep_their_order_and_need_every_row():
    assert np.argsort(as_times(["13.01.2024", "02.12.2023", "01.02.2024"], 3)).tolist() == [1, 0, 2]
    assert np.argsort(as_times(DAYS[2::-1].dt.tz_localize("UTC"), 3)).tolist() == [2, 1, 0]
    with pytest.raises(ValueError, match="position 1"):
        as_times([1, None, 2], 3)


def test_identifiers_are_left_out_and_a_table_of_nothing_else_still_encodes():
    identifiers = [f"A{n}" for n in range(60)]
    encoder = TableEncoder().fit(pd.DataFrame({"id": identifiers, "x": range(60)}))
    assert encoder.kinds_ == {"id": [], "x": ["numbers"]}
    assert np.ptp(encode(identifiers)) == 0


def test_text_gets_the_features_of_skrub():
    skrub = StringEncoder(n_components=COMPONENTS, random_state=0).fit(pd.Series(REVIEWS, name="a"))
    new = pd.Series(["a fine mug", "poor pens"], name="a")
    features = TableEncoder().fit(pd.DataFrame({"a": REVIEWS})).transform(new.to_frame())
    np.testing.assert_allclose(features / skrub.scaling_factor_, skrub.transform(new), atol=1e-4)


def test_an_encoder_survives_as_json_and_arrays():
    frame = pd.DataFrame({"text": [None, *REVIEWS[1:]], "day": DAYS[:60], "word": ["a", "b"] * 30, "x": range(60)})
    encoder = TableEncoder().fit(frame)
    arrays, metadata = encoder.to_tree()
    restored = TableEncoder.from_tree(arrays, json.loads(json.dumps(metadata)))
    np.testing.assert_array_equal(restored.transform(frame), encoder.transform(frame))
