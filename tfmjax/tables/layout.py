"""Where the table stands in a delimited file that also holds titles, units, totals and notes."""

import collections
import csv
import statistics

import pandas as pd

from tfmjax.tables.cells import find_decimal_mark, parse_numbers

# The comma comes last so that it loses ties: it also stands inside numbers and names.
_DELIMITERS = "\t;|,"
_TOTAL = r"(?i)(grand )?(totals?|sum)\s*:?"
_MOST_FOOTER_ROWS = 5


def find_delimiter(lines: list[str]) -> str:
    """The delimiter that gives the largest share of rows one number of cells. `csv.Sniffer` trips on titles."""

    def regular_share(delimiter: str) -> float:
        rows = csv.reader(lines, delimiter=delimiter, skipinitialspace=True)
        widths = collections.Counter(len(row) for row in rows if row)
        counts = [count for width, count in widths.items() if width > 1 and 2 * count >= widths[1]]
        return max(counts) / widths.total() if counts else 0

    return max(_DELIMITERS, key=regular_share)


def find_header(rows: list[list[str]]) -> int:
    """The first row that reaches as far to the right as the body does. Titles and notes stop short."""
    reach = [max((position + 1 for position, cell in enumerate(row) if cell.strip()), default=0) for row in rows]
    if not any(reach):
        raise ValueError("the file is empty.")
    filled = [cells for cells in reach if cells]
    usual = statistics.median_high(filled[len(filled) // 3 :])
    return next(row for row, cells in enumerate(reach) if cells >= usual)


def margin_rows(cells: pd.DataFrame) -> dict[int, str]:
    """The rows at the top and bottom that are no observations, each with what it holds."""
    margins = {}
    if len(cells) > 2 and _holds_units(cells.head(20)):
        margins[cells.index[0]] = "units"
    for position in range(len(cells) - 1, max(len(cells) - 1 - _MOST_FOOTER_ROWS, 0), -1):
        row, above = cells.iloc[position], cells.iloc[:position]
        labels = row.index[row.str.fullmatch(_TOTAL, na=False)]
        if any(not (above[name] == row[name]).any() for name in labels):
            margins[row.name] = "totals"
        elif row.count() == 1 and pd.notna(row.iloc[0]) and _is_note(cells, position):
            margins[row.name] = "a note"
        else:
            break
    return margins


def _are_words(text: pd.Series) -> pd.Series:
    return pd.Series(parse_numbers(text, find_decimal_mark(text))[1], text.index)


def _holds_units(head: pd.DataFrame) -> bool:
    """Whether the first row holds no digit or known level, and has words above columns of numbers."""
    first = head.iloc[0].dropna()
    if first.str.match(r"\W*\d").any() or any((head[name] == cell).sum() > 1 for name, cell in first.items()):
        return False
    return any(head[name].count() > 2 and _are_words(head[name]).sum() == 1 for name in first.index)


def _is_note(cells: pd.DataFrame, position: int) -> bool:
    """Whether a lone first cell is words under numbers, or set off by an empty row, rather than a row of gaps."""
    if cells.shape[1] == 1 or not _are_words(cells.iloc[position : position + 1, 0]).all():
        return False
    last_full_row = cells.index[cells.iloc[:, 1:].notna().any(axis=1)].max()
    set_off = cells.index[position] > last_full_row + 1 and last_full_row + 1 not in cells.index
    return bool(set_off) or not _are_words(cells.loc[:last_full_row].iloc[:20, 0]).any()
