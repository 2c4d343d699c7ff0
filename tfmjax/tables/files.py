"""CSV, TSV and Parquet files, read through pandas."""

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

from tfmjax.tables.cells import as_text, parse_numbers
from tfmjax.tables.layout import find_delimiter, find_header, margin_rows

_TABLE_SUFFIX = re.compile(r"\.((csv|tsv)(\.gz)?|parquet|pq)$", re.IGNORECASE)
_LOG = logging.getLogger(__name__)
_SAMPLE_LINES = 200


def is_parquet(path: Path) -> bool:
    return path.suffix.lower() in (".parquet", ".pq")


def table_files(folder: str | os.PathLike) -> dict[str, Path]:
    """The tables in a folder by name, in order. `manifest.csv` and hidden files are not tables."""
    folder = Path(folder).expanduser()
    if not folder.is_dir():
        raise FileNotFoundError(f"{folder} is not a folder.")
    files: dict[str, Path] = {}
    for path in sorted(folder.iterdir()):
        name = _TABLE_SUFFIX.sub("", path.name)
        if name == path.name or name.startswith(".") or path.name.lower() == "manifest.csv":
            continue
        if name in files:
            raise ValueError(f"{files[name].name} and {path.name} in {folder} are both table {name!r}. Rename one.")
        files[name] = path
    if not files:
        raise ValueError(f"{folder} holds no CSV, TSV or Parquet file.")
    return dict(sorted(files.items()))


def read_table(
    path: str | os.PathLike, *, encoding: str = "utf-8", decimal: str | None = None, verbatim: Collection[str] = ()
) -> pd.DataFrame:
    """Reads Parquet or delimited text (gzipped too). In text, columns of numbers become float64, the rest strings.

    Args:
        path: The file. Titles above the header and empty rows are skipped.
        encoding: The text encoding.
        decimal: "." or ",". By default the file's own numbers show which; if they cannot, that is an error.
        verbatim: Columns to leave as strings, such as identifiers with leading zeros.
    """
    path = Path(path).expanduser()
    if decimal not in (None, ".", ","):
        raise ValueError(f"decimal must be '.' or ',', not {decimal!r}.")
    if not path.exists():
        raise FileNotFoundError(f"{path} does not exist.")
    if path.suffix.lower() in (".xls", ".xlsx", ".ods"):
        raise ValueError(f"{path} is a workbook. Save the sheet as CSV.")
    try:
        if is_parquet(path):
            frame = pd.read_parquet(path)
            return frame.reset_index(drop=not any(frame.index.names)).rename(columns=str)
        cells, delimiter = _read_cells(path, encoding)
        return _with_numbers(cells, verbatim, decimal, delimiter).reset_index(drop=True)
    except UnicodeError as error:
        raise ValueError(
            f"{path} is not {encoding} text. Save it as UTF-8, or name its encoding (such as cp1252 or utf-16)."
        ) from error
    except (ValueError, LookupError, EOFError, csv.Error, gzip.BadGzipFile, zlib.error) as error:
        raise ValueError(f"{path}: {str(error).strip()}") from error


def _read_cells(path: Path, encoding: str) -> tuple[pd.DataFrame, str]:
    """The table's cells as strings, indexed by their row in the file, and its delimiter."""
    with (gzip.open if path.suffix.lower() == ".gz" else open)(path, "rt", encoding=encoding) as file:
        sample = [line.removeprefix("\ufeff") for line in itertools.islice(file, _SAMPLE_LINES)]
        delimiter = find_delimiter(sample)
        rows = list(csv.reader(sample, delimiter=delimiter, skipinitialspace=True))
        header = find_header(rows)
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
    cells = cells.apply(as_text).set_axis(cells.index + header + 1).dropna(how="all").dropna(how="all", axis=1)
    surplus = cells.loc[:, len(rows[header]) :].notna().any(axis=1)
    if surplus.any():
        raise ValueError(f"row {surplus.idxmax()} has more cells than the header. Quote cells that hold {delimiter!r}.")
    names = [f"Unnamed: {position}" if pd.isna(name) else name for position, name in cells.iloc[0].items()]
    cells = cells.iloc[1:].set_axis(names, axis=1)
    if cells.columns.has_duplicates:
        raise ValueError(f"two columns are named {cells.columns[cells.columns.duplicated()][0]!r}. Rename one.")
    if cells.empty:
        raise ValueError("there are no rows below the header.")
    margins = margin_rows(cells)
    for row, content in margins.items():
        _LOG.warning("%s: skipped row %d, which holds %s.", path, row, content)
    return cells.drop(index=list(margins)), delimiter


def _readings(text: pd.Series, marks: str) -> dict[str, np.ndarray]:
    """The column's values under each decimal mark that reads all of it."""
    if marks == ".," and not text.str.contains("[.,]").any():
        values, unread = parse_numbers(text)
        return {} if unread.any() else dict.fromkeys(marks, values)
    plausible = [mark for mark in marks if not parse_numbers(text.head(50), mark)[1].any()]
    parsed = {mark: parse_numbers(text, mark) for mark in plausible}
    return {mark: values for mark, (values, unread) in parsed.items() if not unread.any()}


def _with_numbers(cells: pd.DataFrame, verbatim: Collection[str], decimal: str | None, delimiter: str) -> pd.DataFrame:
    """Converts the columns of numbers. One such as `1,234`, which either mark reads, follows the file's others."""
    readings = {name: _readings(cells[name], decimal or ".,") for name in cells if name not in verbatim}
    shown = {mark for reading in readings.values() if len(reading) == 1 for mark in reading}
    columns = {name: cells[name].astype("str").where(cells[name].notna()) for name in cells}
    for name, reading in readings.items():
        if len(reading) == 2 and len(shown) == 1:
            reading = {mark: reading[mark] for mark in shown}
        elif len(reading) == 2 and not np.array_equal(reading["."], reading[","], equal_nan=True):
            # 1.234 is beyond doubt in an ordinary CSV. Semicolons are the habit of places that write 1,234.
            doubtful = cells[name].str.contains("[.,]" if delimiter == ";" else ",", na=False)
            if doubtful.any():
                row = doubtful.idxmax()
                raise ValueError(
                    f"{cells.at[row, name]!r} in row {row}, column {name!r}, may hold decimals or thousands. "
                    "Set decimal to '.' or ','."
                )
        columns[name] = next(iter(reading.values()), columns[name])
    return pd.DataFrame(columns, index=cells.index)
