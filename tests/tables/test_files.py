import datetime
import gzip
import zipfile

import numpy as np
import pandas as pd
import pytest
import xlsxwriter
from hypothesis import example, given, settings
from hypothesis import strategies as st

from tfmjax.tables import TableEncoder, read_cells, read_table, table_files

PLAIN = "city,area,price\nZürich,81.5,1250.5\nParis,,23400\nNA,64,-310.25\nKöln,7,2\n"
SAME_TABLE = {
    "plain": PLAIN,
    "byte-order mark": "\ufeff" + PLAIN,
    "quoted after a mark": '\ufeff"city"' + PLAIN.removeprefix("city"),
    "windows line ends": PLAIN.replace("\n", "\r\n"),
    "tabs": PLAIN.replace(",", "\t"),
    "semicolons and decimal commas": PLAIN.replace(",", ";").replace(".", ","),
    "title rows": "Sales, by city\nExported today\n\n" + PLAIN,
    "padded title": "Sales,,\n,,\n" + PLAIN,
    "separator line": "sep=;\n" + PLAIN.replace(",", ";"),
    "trailing separators": PLAIN.replace("\n", ",\n"),
    "spaces": PLAIN.replace(",", " , "),
    "empty rows": PLAIN.replace("\nParis", "\n\n,,\nParis") + "\n\n",
    "units": PLAIN.replace("price\n", "price\n,m²,EUR\n"),
    "totals and a note": PLAIN + "Total,152.5,24342.25\n\nSource: the land registry\n",
    "totals and averages": PLAIN + "Total,152.5,24342.25\nAverage,50.8,6085.6\nMax,81.5,23400\n",
    "header again": PLAIN.replace("\nNA", "\n\ufeffcity,area,price\nNA"),
    "subtotals": PLAIN.replace("\nNA", "\nSubtotal,81.5,24650.5\nNA"),
    "thousands": PLAIN.replace("1250.5", '"$1,250.50"').replace("23400", '"$23,400"').replace("-310.25", "(310.25)"),
    "thousands points": "city;area;price\nZürich;81,5;1.250,5\nParis;n/a;23.400\nNA;64;-310,25\nKöln;7;2\n",
    "spreadsheet error": PLAIN.replace(",,", ",#DIV/0!,"),
    "full-width digits": PLAIN.replace("64", "\uff16\uff14"),
}


@pytest.fixture
def write(tmp_path):
    def write(text, name="table.csv", encoding="utf-8"):
        (tmp_path / name).write_bytes(text.encode(encoding))
        return tmp_path / name

    return write


def assert_is_the_table(frame):
    assert list(frame) == ["city", "area", "price"]
    assert frame["city"].tolist() == ["Zürich", "Paris", "NA", "Köln"]
    np.testing.assert_array_equal(frame["area"], [81.5, np.nan, 64, 7])
    np.testing.assert_array_equal(frame["price"], [1250.5, 23400, -310.25, 2])


@pytest.mark.parametrize("form", SAME_TABLE)
def test_a_table_reads_the_same_however_it_was_saved(write, form):
    assert_is_the_table(read_table(write(SAME_TABLE[form])))


def test_gzip_and_parquet_hold_the_same_table(write, tmp_path):
    (tmp_path / "a.csv.gz").write_bytes(gzip.compress(PLAIN.encode()))
    read_table(write(PLAIN)).to_parquet(tmp_path / "a.parquet")
    assert_is_the_table(read_table(tmp_path / "a.csv.gz"))
    assert_is_the_table(read_table(tmp_path / "a.parquet"))


def test_a_skipped_row_is_announced(write, caplog):
    read_table(write(SAME_TABLE["totals and a note"]))
    assert "skipped 2 of 6 rows: row 6, which holds totals; row 8, which holds a note" in caplog.text


@pytest.mark.parametrize(
    "text",
    [
        "name,x\nAnn,1\nBob,2\nMax,3\n",
        "film,x\nUp,1\nJaws,2\nTotal Recall,3\n",
        "grade,x\nAverage,1\nGood,2\nAverage,3\n",
    ],
)
def test_a_last_row_that_only_sounds_like_a_summary_is_kept(write, text):
    assert read_table(write(text))["x"].tolist() == [1, 2, 3]


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("name,x\nann,unknown\nbob,2\n,\n\nTotal,4\n,\n\n", [np.nan, 2, np.nan, 4, np.nan]),
        ('x\n1\n\n""\n2\n\n', [1, np.nan, np.nan, 2]),
        ("Sales\nx\n1,5\n2,25\n", [1.5, 2.25]),
        ("Made by,Ann\nNAME,X\nann,1\n", [1]),
    ],
)
def test_a_test_table_keeps_every_record(write, text, expected):
    encoder = TableEncoder().fit(pd.DataFrame({"x": [1, 2]}))
    cells = read_cells(write(text), names=["x"], every_record=True)
    np.testing.assert_array_equal(encoder.transform(cells)[:, 0], expected)


@pytest.mark.parametrize("footer", [",21", "Yhteensä,21", "Average price,3.5"])
def test_totals_are_known_by_their_sum_or_by_a_label_among_numbers(write, footer):
    table = read_table(write("x,y\n" + "".join(f"0,{n}\n" for n in range(1, 7)) + footer))
    assert table["y"].tolist() == [1, 2, 3, 4, 5, 6]


def test_a_word_among_grouped_numbers_leaves_them_whole(write):
    table = read_table(write("area;price\n" + "81,5;200.000\n" * 4 + "64;on request\n"))
    np.testing.assert_array_equal(TableEncoder().fit_transform(table[["price"]])[:, 0], [200_000] * 4 + [np.nan])


def test_a_workbook_keeps_its_types_and_gives_the_sheet_that_is_meant(tmp_path):
    path, day = tmp_path / "a.xlsx", datetime.datetime(2024, 2, 1)
    with xlsxwriter.Workbook(path, {"default_date_format": "dd/mm/yy"}) as book:
        book.add_worksheet("Notes").write_column("A1", ["About", "Sales by town"])
        sheet = book.add_worksheet("Sales")
        sheet.write("B1", "A title")
        for row, cells in enumerate([["town", 2024, "day"], ["", 1.234, day], ["", "1.234", day], ["Thun", "0,5"]]):
            sheet.write_row(row + 2, 1, cells)
        sheet.merge_range("B4:B5", "Bern")
    for choice in ({"sheet": "Sales"}, {"names": ["town"]}):
        cells = read_cells(path, **choice)
        assert list(cells) == ["town", "2024", "day"]
        expected = [[0, 1.234, 19754], [0, 1234, 19754], [1, 0.5, np.nan]]
        np.testing.assert_array_equal(TableEncoder().fit_transform(cells), expected)
    for sheet, message in ((None, "set sheet to one of 'Notes', 'Sales'"), ("sale", "There are: Notes, Sales")):
        with pytest.raises(ValueError, match=message):
            read_cells(path, sheet=sheet)
    path.write_text(PLAIN)
    with pytest.raises(ValueError, match="workbook cannot be read"):
        read_cells(path)


def test_an_opendocument_sheet_is_a_workbook_too(tmp_path):
    row = '<table:table-row><table:table-cell office:value-type="float" office:value="{}"/></table:table-row>'
    with zipfile.ZipFile(tmp_path / "a.ods", "w") as book:
        book.writestr("mimetype", "application/vnd.oasis.opendocument.spreadsheet")
        book.writestr("META-INF/manifest.xml", "<manifest:manifest/>")
        book.writestr("content.xml", f'<table:table table:name="A">{row.format(2024)}{row.format(1.234)}</table:table>')
    assert read_table(tmp_path / "a.ods").to_dict("list") == {"2024": [1.234]}


def test_a_last_row_of_gaps_is_still_a_row(write):
    assert read_table(write(PLAIN + "Bern,,\n"))["city"].tolist()[-1] == "Bern"


def test_a_test_file_with_an_empty_target_keeps_the_column(write):
    frame = read_table(write("a,b,price\n1,2,\n3,4,\n"))
    assert list(frame) == ["a", "b", "price"]
    assert frame["price"].isna().all()


def test_one_column_is_a_table(write):
    assert read_table(write("x\n1.5\n2\n"))["x"].tolist() == [1.5, 2]
    assert read_table(write("x\n1,5\n2,25\n"))["x"].tolist() == [1.5, 2.25]


def test_another_encoding_is_refused_until_named(write):
    path = write(PLAIN, encoding="cp1252")
    with pytest.raises(ValueError, match="not utf-8 text"):
        read_table(path)
    assert_is_the_table(read_table(path, encoding="cp1252"))


def test_a_doubtful_decimal_mark_is_refused_until_named_or_shown_by_another_column(write):
    path = write("a;b\n1;1.234\n2;5.678\n")
    with pytest.raises(ValueError, match=r"'1\.234' in row 2, column 'b'"):
        read_table(path)
    assert read_table(path, decimal=",")["b"].tolist() == [1234, 5678]
    assert read_table(path, decimal=".")["b"].tolist() == [1.234, 5.678]
    assert read_table(write("a;b\n0,5;1.234\n2;5.678\n"))["b"].tolist() == [1234, 5678]


def test_verbatim_columns_keep_their_zeros(write):
    assert read_table(write("id,x\n007,1\n010,2\n"), verbatim=["id"])["id"].tolist() == ["007", "010"]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "empty"),
        ("a,b\n", "no rows below the header"),
        ("a,b,a\n1,2,3\n", "two columns are named 'a'"),
        ("a,b\n1,2\n3,4,5\n6,7\n8,9\n1,2\n", "row 3 has more cells than the header"),
        ("a,b\n" + "1,2\n" * 300 + "3,4,5\n", "line 302"),
    ],
)
def test_a_broken_file_is_refused_with_the_cause(write, text, message):
    with pytest.raises(ValueError, match=message):
        read_table(write(text))


@settings(max_examples=25)
@given(
    st.lists(st.tuples(st.floats(allow_nan=False), st.text('ab ,;"\n', max_size=6)), min_size=1, max_size=8),
    st.sampled_from([",", ";", "\t"]),
)
@example([(0.0, "\n"), (0.0, "\n")], ";")
def test_what_pandas_writes_is_read_back_exactly(tmp_path_factory, rows, delimiter):
    written = pd.DataFrame([(number, f"<{text}>", 0.5) for number, text in rows], columns=["x", "text", "half"])
    path = tmp_path_factory.mktemp("round") / "table.csv"
    written.to_csv(path, sep=delimiter, decimal="," if delimiter == ";" else ".", index=False)
    assert read_table(path).to_dict("list") == written.to_dict("list")


def test_a_folder_lists_its_tables_by_name(write, tmp_path):
    for name in ("b.csv.gz", "a.PARQUET", "manifest.csv", "notes.txt", "._a.csv"):
        write("", name)
    assert table_files(tmp_path) == {"a": tmp_path / "a.PARQUET", "b": tmp_path / "b.csv.gz"}
    write("", "b.tsv")
    with pytest.raises(ValueError, match="both table 'b'"):
        table_files(tmp_path)
