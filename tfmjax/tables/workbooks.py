"""Excel and OpenDocument workbooks, read with calamine and written with XlsxWriter."""

import datetime
from collections.abc import Collection
from pathlib import Path

import pandas as pd

from tfmjax.tables.layout import SAMPLE_ROWS, count_names

try:
    import python_calamine as calamine
    import xlsxwriter
except ModuleNotFoundError as error:
    raise ModuleNotFoundError(
        f"Workbooks need {error.name}, which comes with tfmjax's `excel` extra.", name=error.name
    ) from error

MOST_ROWS = 1_048_575
_MOST_CHARACTERS = 32_767
_MOST_DIGITS = 15


def read_sheet(path: Path, sheet: str | None, names: Collection[str]) -> pd.DataFrame:
    """A sheet's cells with their own types. By default, the one visible sheet that holds the most of `names`."""
    try:
        with calamine.CalamineWorkbook.from_path(path) as book:
            if sheet is not None and sheet not in book.sheet_names:
                raise ValueError(f"no sheet is named {sheet!r}. There are: {', '.join(book.sheet_names)}.")
            merges = path.suffix.lower() != ".ods"  # calamine finds them in Excel's formats only.
            chosen = book.get_sheet_by_name(sheet or _only_sheet(book, names), load_merged_cells=merges)
            rows, merged = chosen.to_python(skip_empty_area=False), merges and chosen.merged_cell_ranges
    except calamine.CalamineError as error:
        raise ValueError(f"this workbook cannot be read: {error}") from error
    # A cell merged down a column stands for each of its rows.
    for (top, left), (bottom, right) in merged or ():
        for row in rows[top + 1 : bottom + 1] if left == right < len(rows[0]) else ():
            row[left] = rows[top][left]
    return pd.DataFrame([[_plain(cell) for cell in row] for row in rows], dtype=object)


def _plain(cell: object) -> object:
    """A workbook stores the identifier 7 as 7.0."""
    return int(cell) if isinstance(cell, float) and cell.is_integer() and abs(cell) < 2**53 else cell


def _only_sheet(book: calamine.CalamineWorkbook, names: Collection[str]) -> str:
    counts = {}
    for each in book.sheets_metadata:
        shown = each.visible == calamine.SheetVisibleEnum.Visible and each.typ == calamine.SheetTypeEnum.WorkSheet
        if shown and (rows := book.get_sheet_by_name(each.name, load_merged_cells=False).to_python(nrows=SAMPLE_ROWS)):
            counts[each.name] = max(count_names([str(_plain(cell)) for cell in row], names) for row in rows)
    best = [name for name, count in counts.items() if count == max(counts.values())]
    if len(best) != 1:
        raise ValueError(f"set sheet to one of {', '.join(map(repr, best))}." if best else "the file is empty.")
    return best[0]


def write_workbook(frame: pd.DataFrame, path: Path) -> None:
    """One sheet, in which text stays text, whatever it starts with."""
    options = {"constant_memory": True, "default_date_format": "yyyy-mm-dd hh:mm:ss", "nan_inf_to_errors": True}
    try:
        with xlsxwriter.Workbook(path, options | {"tmpdir": path.parent}) as book:
            sheet = book.add_worksheet()
            for row, cells in enumerate([frame.columns, *frame.itertuples(index=False)]):
                for column, cell in enumerate(cells):
                    if pd.api.types.is_scalar(cell) and pd.isna(cell):
                        continue
                    if _keeps_its_type(cell):
                        sheet.write(row, column, cell)
                    elif sheet.write_string(row, column, str(cell)):
                        raise ValueError(f"A workbook's cell holds {_MOST_CHARACTERS:,} characters. Write CSV instead.")
    except xlsxwriter.exceptions.FileCreateError as error:
        raise OSError(str(error)) from error


def _keeps_its_type(cell: object) -> bool:
    """A workbook has no time zones, and would round a long identifier."""
    if isinstance(cell, int):
        return abs(cell) < 10**_MOST_DIGITS
    return isinstance(cell, float) or (isinstance(cell, datetime.date) and not getattr(cell, "tzinfo", None))
