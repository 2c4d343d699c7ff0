import datetime
import decimal
import json
import re
from pathlib import Path

import numpy as np
import pandas as pd
import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from skrub import StringEncoder

from tfmjax.tables import TableEncoder
from tfmjax.tables.frames import as_later_frame, as_target, has_column_names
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
    features = encode(["1,5", "2,5", "ask", "4", "5", "n/a", "7"])
    np.testing.assert_array_equal(features.T, [[1.5, 2.5, np.nan, 4, 5, np.nan, 7], [1, 1, 0, 1, 1, 1, 1]])


def test_a_word_where_training_held_numbers_is_refused():
    encoder = TableEncoder().fit(pd.DataFrame({"area": [1.0, 2.0]}))
    with pytest.raises(ValueError, match="'area' held numbers in training, but has 'big' at position 1"):
        encoder.transform(pd.DataFrame({"area": ["3", "big"]}))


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


def read_as(training, later):
    return TableEncoder().fit(pd.DataFrame({"a": training})).transform(pd.DataFrame({"a": later}))


def test_censored_numbers_are_numbers_with_a_flag():
    features = encode(["<30", "45", "< 30", "31.5", ">=90", None, "60", "90+"])
    np.testing.assert_array_equal(features[:, 0], [30, 45, 30, 31.5, 90, np.nan, 60, 90])
    np.testing.assert_array_equal(features[:, 1], [-1, 0, -1, 0, 1, np.nan, 0, 1])


def test_one_frequent_word_leaves_many_values_as_numbers():
    np.testing.assert_array_equal(encode([*map(str, range(30)), *["BDL"] * 30])[:, 0], [*range(30), *[np.nan] * 30])


def test_a_dash_after_the_decimal_mark_is_no_minus():
    assert encode(["12,-", "13,50", "14-"]).ravel().tolist() == [12, 13.5, -14]


def test_one_unit_is_dropped_and_several_form_a_category():
    assert encode(["80 m²", "61,5m²", "1.200 m²"]).tolist() == [[80], [61.5], [1200]]
    weights = ["12.5 kg", "3 kg", "500 g", "250 g", "7 kg"]
    assert encode(weights).T.tolist() == [[12.5, 3, 500, 250, 7], [1, 1, 0, 0, 1]]
    assert read_as(weights, ["2 KG"]).tolist() == [[2, 1]]


@pytest.mark.parametrize(
    "names",
    [["1Story", "2Story", "1.5Fin", "2.5Unf"], ["<=20", ">50"], ["1.2.10", "1.2.3", "2.1.11", "3.1.12", "1.1.10"]],
)
def test_names_that_start_with_a_digit_stay_categories(names):
    assert TableEncoder().fit(pd.DataFrame({"a": names})).kinds_ == {"a": ["categories"]}


@pytest.mark.parametrize(
    ("training", "cell"),
    [
        (["1 kg", "2 kg"], "3 lb"),
        (["$1", "$2"], "€3"),
        (["10%", "25%"], "12"),
        (["10", "25"], "12%"),
        (["10", "25"], "<5"),
        (["1", "2", "3", "4", "ask"], "1.2.3"),
    ],
)
def test_a_cell_that_training_gives_no_way_to_read_is_refused(training, cell):
    with pytest.raises(ValueError, match=re.escape(f"{cell!r} at position 1")):
        read_as(training, [training[0], cell])


def test_a_new_word_joins_those_of_training_and_is_announced(caplog):
    np.testing.assert_array_equal(read_as(["1", "2", "3", "4", "ask"], ["Ask", "call"]), [[np.nan, 0], [np.nan, -1]])
    assert "'call' at position 1" in caplog.text


def test_a_later_table_is_read_with_the_mark_of_training():
    assert read_as(["150.000", "15,02"], ["150.000"]).tolist() == [[150_000]]
    assert read_as(["150.000", "15,02"], pd.Series([1.234, "1.234"])).tolist() == [[1.234], [1234]]
    assert read_as(["1,500", "15.02"], ["2,5", "0,125", "1,125"]).tolist() == [[2.5], [0.125], [1.125]]
    with pytest.raises(ValueError, match=r"'150\.000' at position 1.*another decimal mark"):
        read_as(["1,500", "15.02"], ["2,5", "150.000"])


def test_points_that_look_like_thousands_are_refused_until_the_mark_is_named():
    with pytest.raises(ValueError, match=r"'1\.200'.*Set decimal"):
        encode(["950", "1.200"])
    assert encode(["950", "1.200"], decimal=",").tolist() == [[950], [1200]]


def test_letter_case_is_ignored_unless_the_target_or_the_spelling_shows_codes():
    random = np.random.default_rng(0)
    column = pd.Series(random.choice(["north", "North", "NORTH ", "east", "East"], 200))
    north, noise = column.str.lower().str.startswith("n").to_numpy(), random.normal(size=200)

    def codes(y):
        return TableEncoder().fit_transform(column.to_frame(), y).ravel()

    np.testing.assert_array_equal(codes(north + noise), north)
    assert len(set(codes(north + noise + 2 * (column == "North")))) == 5
    assert len(set(encode(["aXb", "abX", "aBx"]).ravel())) == 3
    assert read_as(["north", "east"], ["NORTH.", " \uff25ast"]).ravel().tolist() == [1, 0]


@pytest.mark.parametrize(
    "names", [[2021, 2022, 2023], [0, 1, 2], pd.MultiIndex.from_tuples([("a", 1), ("a", 2), ("b", 1)])]
)
def test_numbers_and_tuples_as_names_are_matched_by_name(names):
    frame = pd.DataFrame([[1, 2, 3], [4, 5, 6]], columns=names)
    encoder = TableEncoder().fit(frame)
    for later in (frame.iloc[:, ::-1], frame.to_numpy()):
        features = encoder.transform(as_later_frame(later, encoder.names_, has_column_names(frame)))
        np.testing.assert_array_equal(features, frame)


def test_a_masked_target_is_missing():
    with pytest.raises(ValueError, match=r"1 of its 3 values.*position 1"):
        as_target(np.ma.masked_equal([1.0, -999, 2], -999), 3)


NUMBER_STYLES = [("", "."), (",", "."), (".", ","), (" ", ","), ("\u202f", ","), ("'", "."), ("", ",")]


@settings(max_examples=60)
@given(
    st.lists(st.integers(-(10**12), 10**12) | st.none(), max_size=12),
    st.sampled_from(NUMBER_STYLES),
    st.sampled_from(["{}", "${}", "{} €", "CHF {}", "{} kg", " {} "]),
    st.sampled_from([None, "", "n/a", "unknown", "#N/A"]),
    st.randoms(),
)
def test_numbers_in_any_convention_and_order_give_the_same_values(cents, style, pattern, gap, random):
    cents = [*cents, 1502, 15_000_000]
    random.shuffle(cents)
    marks = str.maketrans(dict(zip(",.", style, strict=True)))
    written = [
        gap if each is None else pattern.format(f"{each / 100:,.2f}".removesuffix(".00").translate(marks))
        for each in cents
    ]
    np.testing.assert_array_equal(encode(written)[:, 0], np.array(cents, float) / 100)


def test_an_encoder_of_the_first_release_gives_the_features_it_gave():
    released = json.loads((Path(__file__).parent / "encoder_v0.1.0.json").read_text(encoding="utf-8"))
    encoder = TableEncoder.from_tree({}, released["state"])
    features = encoder.transform(pd.DataFrame(released["table"]))
    np.testing.assert_allclose(features, np.array(released["features"], float), atol=1e-8)
