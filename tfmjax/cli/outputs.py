"""Files that the predict command writes: whole or not at all, and never over an input."""

import contextlib
import sys
import tempfile
from collections.abc import Mapping
from pathlib import Path

import pandas as pd

from tfmjax.atomic import replacing
from tfmjax.tables.files import is_parquet, is_workbook

# A spreadsheet runs a cell that starts with one of these, unless it is just a signed number.
_FORMULA = r"^(?![+-][\d.,]+(?:[eE][+-]?\d+)?$)(?=[=+\-@\t\r])"


def refuse_overlaps(outputs: Mapping[str, Path | None], inputs: Mapping[str, Path | None]) -> None:
    """Both map flag names to paths. No output may be, hold or lie inside an input or another output."""
    taken = {flag: path.resolve() for flag, path in inputs.items() if path is not None}
    for flag, path in outputs.items():
        if path is None:
            continue
        path = path.resolve()
        for other, held in taken.items():
            linked = path.exists() and held.exists() and path.samefile(held)
            if linked or path.is_relative_to(held) or held.is_relative_to(path):
                raise ValueError(f"--{flag}={path} would write over --{other}. Choose another path.")
        taken[flag] = path


def check_writable(path: Path) -> None:
    """Fails now, rather than after the fit, if `path` cannot be written as a file."""
    if path.exists() and not path.is_file():
        raise ValueError(f"{path} is not a plain file. Name a file to write.")
    check_parent(path)


def check_parent(path: Path) -> None:
    """Whatever replaces `path` is first written beside it."""
    folder = path.resolve().parent
    try:
        folder.mkdir(parents=True, exist_ok=True)
        tempfile.TemporaryFile(dir=folder).close()
    except OSError as error:
        raise OSError(f"Cannot write {path}: {error.strerror}.") from error


def check_format(path: Path | None, rows: int) -> None:
    """Fails now, rather than after the fit, if `write_table` cannot put that many rows in such a file."""
    if path is not None and is_workbook(path):
        from tfmjax.tables.workbooks import MOST_ROWS

        if path.suffix.lower() != ".xlsx":
            raise ValueError(f"{path} names a kind of workbook that tfmjax only reads. Name an .xlsx file.")
        if rows > MOST_ROWS:
            raise ValueError(f"A workbook holds {MOST_ROWS:,} rows, not {rows:,}. Name a CSV or Parquet file.")


def write_table(frame: pd.DataFrame, path: Path | None) -> None:
    """Parquet, Excel, TSV or CSV by the file's name (gzipped if it ends in .gz); CSV on standard output without one."""
    if path is None:
        with contextlib.suppress(BrokenPipeError):  # As when piped to `head`.
            sys.stdout.buffer.write(_as_inert_text(frame).to_csv(index=False).encode())
            sys.stdout.flush()
        return
    with replacing(path) as scratch:
        if is_parquet(path):
            mixed = [name for name in frame if pd.api.types.infer_dtype(frame[name]) in ("mixed", "mixed-integer")]
            frame.astype(dict.fromkeys(mixed, "string")).to_parquet(scratch, index=False)
        elif is_workbook(path):
            from tfmjax.tables.workbooks import write_workbook

            write_workbook(frame, scratch)
        else:
            tabs = path.name.lower().removesuffix(".gz").endswith(".tsv")
            _as_inert_text(frame).to_csv(scratch, index=False, sep="\t" if tabs else ",")


def _as_inert_text(frame: pd.DataFrame) -> pd.DataFrame:
    """Puts an apostrophe before text that a spreadsheet would run as a formula."""
    text = frame.select_dtypes(exclude=["number", "bool", "datetime", "datetimetz"]).astype("string[python]")
    frame = frame.assign(**{name: text[name].str.replace(_FORMULA, "'", regex=True) for name in text})
    return frame.set_axis(frame.columns.astype("string[python]").str.replace(_FORMULA, "'", regex=True), axis=1)
