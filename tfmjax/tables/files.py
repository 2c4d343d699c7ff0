"""CSV, TSV and Parquet files, and workbooks."""

import csv
import gzip
import itertools
import logging
import os
import re
import zlib
from collections.abc import Collection
from pathlib import Path

import numpy as np
import pandas as pd

from tfmjax.tables.cells import FILE_ROW, as_text, matches
from tfmjax.tables.columns import Numbers
from tfmjax.tables.frames import column_names
from tfmjax.tables.layout import SAMPLE_ROWS, find_delimiter, find_header, margin_rows, name_key, split_lines
from tfmjax.tables.numerals import with_marks

_TABLE_SUFFIX = re.compile(r"\.((csv|tsv)(\.gz)?|parquet|pq|xlsx)$", re.IGNORECASE)
_LOG = logging.getLogger(__name__)
_MOST_ROWS_LISTED = 5


def is_parquet(path: Path) -> bool:
    return path.suffix.lower() in (".parquet", ".pq")


def is_workbook(path: Path) -> bool:
    return path.suffix.lower() in (".xlsx", ".xlsm", ".xlsb", ".xls", ".ods")


def table_files(folder: str | os.PathLike) -> dict[str, Path]:
    """The tables in a folder by name, in order. `manifest.csv` and hidden files are not tables."""
    folder = Path(folder).expanduser()
    if not folder.is_dir():
        raise FileNotFoundError(f"{folder} is not a folder.")
    files: dict[str, Path] = {}
    for path in sorted(folder.iterdir()):
        name = _TABLE_SUFFIX.sub("", path.name)
        if name == path.name or name.startswith((".", "~$")) or path.name.lower() == "manifest.csv":
            continue
        if name in files:
            raise ValueError(f"{files[name].name} and {path.name} in {folder} are both table {name!r}. Rename one.")
        files[name] = path
    if not files:
        raise ValueError(f"{folder} holds no CSV, TSV, Parquet or Excel file.")
    return dict(sorted(files.items()))


def read_table(
    path: str | os.PathLike, *, encoding: str = "utf-8", decimal: str | None = None, verbatim: Collection[str] = ()
) -> pd.DataFrame:
    """A training table from `read_cells`, with each column of plain numbers as float64 unless it is in `verbatim`."""
    frame = read_cells(path, encoding=encoding, decimal=decimal)
    if not is_parquet(Path(path)):
        columns = {}
        for name, column in frame.items():
            try:
                numbers = None if name in verbatim else Numbers.fit(column)
            except ValueError as error:
                raise ValueError(f"{path}: {error}") from error
            if numbers is not None and len(numbers.categorical) == 1:
                columns[name] = numbers.read(column)[:, 0]
            else:
                columns[name] = (
                    column.astype("str").where(column.notna()) if column.dtype == "string" else column.infer_objects()
                )
        marks, frame = frame.attrs, pd.DataFrame(columns, index=frame.index)
        frame.attrs = marks
    return frame.reset_index(drop=True)


def read_cells(
    path: str | os.PathLike,
    *,
    encoding: str = "utf-8",
    decimal: str | None = None,
    sheet: str | None = None,
    names: Collection[str] = (),
    every_record: bool = False,
) -> pd.DataFrame:
    """A file's table with its cells as written, so that the encoder alone decides what each column is.

    Args:
        path: Delimited text (gzipped too), Parquet or a workbook. Titles above the header are skipped.
        encoding: The encoding of delimited text.
        decimal: "." or ",", for numbers such as 1,234. By default the file's other numbers show which.
        sheet: The sheet of a workbook, if several could be meant.
        names: Columns that the table should have. They mark the header, and are found in any letter case.
        every_record: Keep empty rows, totals, notes and the like, as a test table must.
    """
    path = Path(path).expanduser()
    if not path.exists():
        raise FileNotFoundError(f"{path} does not exist.")
    try:
        if is_parquet(path):
            frame, suspect = pd.read_parquet(path), ""
            frame = frame.reset_index(drop=not any(frame.index.names))
            frame, frame.attrs = frame.set_axis(column_names(frame), axis=1), {}
        elif is_workbook(path):
            frame, suspect = _below_header(_read_workbook(path, sheet, names), path, every_record), ".,"
        else:
            cells, delimiter = _read_delimited(path, encoding, names, every_record)
            # 1.234 is beyond doubt among commas. Other delimiters are the habit of places that write 1,234.
            frame, suspect = _below_header(cells, path, every_record), ".," if delimiter in ";\t|" else ","
    except UnicodeError as error:
        raise ValueError(
            f"{path} is not {encoding} text. Save it as UTF-8, or name its encoding (such as cp1252 or utf-16)."
        ) from error
    except (ValueError, LookupError, EOFError, csv.Error, gzip.BadGzipFile, zlib.error) as error:
        raise ValueError(f"{path}: {str(error).strip()}") from error
    keys = [name_key(name) for name in frame]
    respelled = {
        frame.columns[keys.index(name_key(name))]: name
        for name in names
        if name not in frame and keys.count(name_key(name)) == 1
    }
    frame = frame.rename(columns={old: new for old, new in respelled.items() if old not in names})
    return with_marks(frame, decimal, suspect)


def _read_workbook(path: Path, sheet: str | None, names: Collection[str]) -> pd.DataFrame:
    from tfmjax.tables.workbooks import read_sheet

    cells = read_sheet(path, sheet, names)
    header = find_header(cells.head(SAMPLE_ROWS).map(str).to_numpy().tolist(), names)
    cells = cells.set_axis(cells.index + 1).iloc[header:]
    return cells.mask(cells.apply(as_text).isna())


def _read_delimited(path: Path, encoding: str, names: Collection[str], every_record: bool) -> tuple[pd.DataFrame, str]:
    """The cells from the header down, indexed by their row in the file, and the delimiter."""
    with (gzip.open if path.suffix.lower() == ".gz" else open)(path, "rt", encoding=encoding) as file:
        sample = [line.removeprefix("\ufeff") for line in itertools.islice(file, SAMPLE_ROWS)]
        delimiter = find_delimiter(sample, names)
        rows = split_lines(sample, delimiter)
        header = find_header(rows, names)
        file.seek(0)
        cells = pd.read_csv(
            file,
            sep=delimiter,
            skiprows=header,
            names=range(max(map(len, rows[header:]))),
            dtype="string[pyarrow]",
            na_filter=False,
            skipinitialspace=True,
            skip_blank_lines=False,
        )
        cells = cells.apply(as_text).set_axis(cells.index + header + 1)
        if every_record and len(empty := cells.index[cells.isna().all(axis=1)]):
            # A row of empty cells is a record. An empty line is one only between the rows of a single column.
            file.seek(0)
            widths = np.array([0, *(len(row) for row in csv.reader(file, delimiter=delimiter))])
            blank = empty[widths[empty] < min(len(rows[header]), 2)]
            cells = cells.drop(index=blank[blank > cells.last_valid_index()] if len(rows[header]) == 1 else blank)
    surplus = cells.loc[:, len(rows[header]) :].notna().any(axis=1)
    if surplus.any():
        raise ValueError(f"row {surplus.idxmax()} has more cells than the header. Quote cells that hold {delimiter!r}.")
    return cells, delimiter


def _below_header(cells: pd.DataFrame, path: Path, every_record: bool) -> pd.DataFrame:
    """The records, with the first row's cells for names."""
    cells = cells.dropna(how="all", axis=1).rename_axis(FILE_ROW)
    header = as_text(cells.iloc[0])
    names = pd.Index([f"Unnamed: {position}" if pd.isna(name) else name for position, name in header.items()])
    if names.has_duplicates:
        raise ValueError(f"two columns are named {names[names.duplicated()][0]!r}. Rename one.")
    cells = cells.iloc[1:].set_axis(names, axis=1)
    if every_record:
        filled = [matches(as_text(column), r"[\pL\d]") for _, column in cells.items()]
        if len(empty := cells.index[~np.any(filled, axis=0)]):
            _LOG.warning("%s: kept the rows that hold no value: %d in all, first row %d.", path, len(empty), empty[0])
    else:
        cells = cells.dropna(how="all")
        if margins := margin_rows(cells.astype("string[pyarrow]"), header.set_axis(names)):
            listed = [f"row {row}, which holds {content}" for row, content in margins.items()][:_MOST_ROWS_LISTED]
            more = "; ..." * (len(margins) > len(listed))
            _LOG.warning("%s: skipped %d of %d rows: %s%s", path, len(margins), len(cells), "; ".join(listed), more)
            cells = cells.drop(index=list(margins))
    if cells.empty:
        raise ValueError("there are no rows below the header.")
    return cells
