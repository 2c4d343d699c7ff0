"""Where the table stands in a file that also holds titles, units, totals and notes."""

import collections
import csv
import statistics
from collections.abc import Collection

import numpy as np
import pandas as pd

from tfmjax.tables.cells import is_mostly, matches
from tfmjax.tables.numerals import parse_numbers

SAMPLE_ROWS = 200
# The comma comes last so that it loses ties: it also stands inside numbers and names.
_DELIMITERS = "\t;|,"
_ONE_COLUMN = "\x1f"
_TOTAL = (
    r"(?i)^(?:(?:grand |sub-?)?(?:totals?|sum|summe|gesamt(?:summe|ergebnis)?|totale|totaal)|[合総总][計计])"
    r"\s*(?:\(.*\)|g[eé]n[eé]ral)?:?$"
)
_SUMMARY_PHRASE = r"(?i)\b(?:totals?|sum|average|mean|median)\b"
_AVERAGE = r"(?i)^(?:average|avg\.?|mean|median|mittelwert|durchschnitt|moyenne|promedio)\s*:?$"
_STATISTIC = r"(?i)^(?:min|max|minimum|maximum|count|std|st\.? ?dev\.?|standard deviation)\s*:?$"
_MOST_FOOTER_ROWS = 12
_FEWEST_ADDED_ROWS = 5


def name_key(name: object) -> str:
    """A column's name without regard to letter case and spacing."""
    return " ".join(str(name).casefold().split())


def split_lines(lines: list[str], delimiter: str) -> list[list[str]]:
    return list(csv.reader(lines, delimiter=delimiter, skipinitialspace=True))


def count_names(row: list[str], names: Collection[str]) -> int:
    return len(set(map(name_key, row)) & set(map(name_key, names)))


def find_delimiter(lines: list[str], names: Collection[str] = ()) -> str:
    """The delimiter that gives the largest share of rows one number of cells. `csv.Sniffer` trips on titles."""

    def regular_share(delimiter: str) -> float:
        widths = collections.Counter(len(row) for row in split_lines(lines, delimiter) if row)
        counts = [count for width, count in widths.items() if width > 1 and 2 * count >= widths[1]]
        return max(counts) / widths.total() if counts else 0

    delimiter = max(_DELIMITERS, key=regular_share)
    rows = [row for row in split_lines(lines, delimiter) if row]
    if not regular_share(delimiter) or len(rows[find_header(rows, names)]) == 1:
        return _ONE_COLUMN
    # Under a lone name, 1,5 and 2,25 are decimals rather than a header and a row.
    words = _are_words([delimiter.join(row) for row in rows[1:]])
    return _ONE_COLUMN if len(rows[0]) == 1 and not names and is_mostly(~words, words) else delimiter


def find_header(rows: list[list[str]], names: Collection[str] = ()) -> int:
    """The row with most of `names`, or else the first that reaches as far right as the body. Titles stop short."""
    reach = [max((position + 1 for position, cell in enumerate(row) if cell.strip()), default=0) for row in rows]
    if not any(reach):
        raise ValueError("the file is empty.")
    filled = [cells for cells in reach if cells]
    usual = statistics.median_high(filled[len(filled) // 3 :])
    first = next(row for row, cells in enumerate(reach) if cells >= usual)
    named = [row for row in range(len(rows)) if names and count_names(rows[row], names)]
    named = [row for row in named if row <= first or _are_words([cell for cell in rows[row] if cell.strip()]).all()]
    return max(named, key=lambda row: (count_names(rows[row], names), reach[row] >= usual), default=first)


def margin_rows(text: pd.DataFrame, header: pd.Series) -> dict[int, str]:
    """The rows of a training table that are no observations, each with what it holds."""
    margins: dict[int, str] = {}
    if _are_words(header).any():
        repeats = text
        for name, cell in header.dropna().items():
            repeats = repeats[(repeats[name].str.removeprefix("\ufeff") == cell).fillna(False)]
        margins |= dict.fromkeys(repeats.index, "the header again")
    margins |= dict.fromkeys(text.index[matches(text.iloc[:, 0], r"(?i)^sub-?total\b")], "totals")
    text = text.drop(index=list(margins))
    if len(text) > 2 and _holds_units(text.head(20)):
        margins[text.index[0]] = "units"
    return dict(sorted((margins | _footer_rows(text)).items()))


def _footer_rows(text: pd.DataFrame) -> dict[int, str]:
    footer, sure, first = {}, False, text.head(1).stack().dropna().droplevel(0)
    first_words = _are_words(first)
    for position in range(len(text) - 1, max(len(text) - 1 - _MOST_FOOTER_ROWS, 0), -1):
        row, above = text.iloc[position].dropna().astype("string[pyarrow]"), text.iloc[:position]
        words = _are_words(row)
        # "Average" is also a grade, and "Max" a name. As a label it is the row's one word, and new to its column.
        # "Total Recall" is a film, unless the rows above hold their words in other columns.
        alone, unlike = words.sum() == 1, (first.index.isin(row.index[words]) != first_words).any()
        certain = matches(row, _TOTAL) | alone & (matches(row, _AVERAGE) | unlike & matches(row, _SUMMARY_PHRASE))
        labels = row[certain | alone & matches(row, _STATISTIC)]
        sums = (alone or len(row) < text.shape[1]) and _are_sums(row[~words], above)
        if sums or any(not (above[name] == label).any() for name, label in labels.items()):
            footer[text.index[position]], sure = "totals", sure or sums or certain.any()
        elif row.index.tolist() == [text.columns[0]] and _is_note(text, position):
            footer[text.index[position]] = "a note"
        else:
            break
    return {row: content for row, content in footer.items() if sure or content != "totals"}


def _are_sums(row: pd.Series, above: pd.DataFrame) -> bool:
    """Whether each cell is the sum of several numbers above it, as in a row of totals with no label that we know."""

    def is_sum(name: str) -> bool:
        cells = parse_numbers(pd.concat([above[name], row[[name]]]))
        readings = (np.nan_to_num(cells.values(mark), posinf=0, neginf=0) for mark in ".,")
        with np.errstate(over="ignore"):
            return any(
                np.count_nonzero(values) > _FEWEST_ADDED_ROWS and np.isclose(values[:-1].sum(), values[-1], atol=0)
                for values in readings
            )

    return len(row) > 0 and all(map(is_sum, row.index))


def _are_words(cells: pd.Series | list[str]) -> np.ndarray:
    return parse_numbers(pd.Series(cells, dtype="string[pyarrow]")).word


def _holds_units(head: pd.DataFrame) -> bool:
    """Whether the first row holds no number or known level, and has words above columns of numbers."""
    first = head.iloc[0].dropna()
    if first.str.match(r"\W*\d").any() or any((head[name] == cell).sum() > 1 for name, cell in first.items()):
        return False
    words = {name: _are_words(head[name]) for name in first.index if head[name].count() > 2}
    return any(word[0] and word.sum() == 1 for word in words.values())


def _is_note(text: pd.DataFrame, position: int) -> bool:
    """Whether a lone first cell is words under numbers, or set off by an empty row, rather than a row of gaps."""
    if text.shape[1] == 1 or not _are_words(text.iloc[position : position + 1, 0]).all():
        return False
    last_full_row = text.index[text.iloc[:, 1:].notna().any(axis=1)].max()
    set_off = text.index[position] > last_full_row + 1 and last_full_row + 1 not in text.index
    return bool(set_off) or not _are_words(text.loc[:last_full_row].iloc[:20, 0]).any()
