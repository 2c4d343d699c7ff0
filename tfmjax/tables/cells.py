"""Numbers and dates, as people and spreadsheets write them."""

import warnings

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
from pandas.tseries.api import guess_datetime_format

# These mark a gap among numbers or dates. Among words they are words: "NA" may be Namibia.
_GAPS = r"(?i)n/?a|n\.a\.|nan|nat|<na>|null|none|nil|missing|\\N|[?.\x{2013}\x{2014}-]+|#n/a|#[a-z/0]+[!?]"
_SPACE = r"[ \x{a0}\x{202f}\x{2009}]"
_CURRENCY = rf"{_SPACE}*\p{{Sc}}{_SPACE}*"
_DATE_SHAPE = r"\d{4}-\d\d$|\d{1,4}[-/.]\d{1,2}[-/.]\d{2,4}|.*[A-Za-z]{3}.*\d{4}|\d{1,2}[- ][A-Za-z]{3}[- ]\d\d$"
# Formats that pandas does not guess, with the month first and with the day first.
_SHORT_YEARS = (("%m/%d/%y", "%d/%m/%y"), ("%m/%d/%y %H:%M", "%d/%m/%y %H:%M"), ("%d.%m.%y",) * 2, ("%d-%b-%y",) * 2)


def as_text(column: pd.Series) -> pd.Series:
    """Any column as trimmed strings, with blanks missing."""
    text = column.astype("string[pyarrow]").str.strip()
    return text.mask((text == "").fillna(False))


def without_gaps(text: pd.Series) -> pd.Series:
    """The column with markers such as `n/a` and `#DIV/0!` missing."""
    gaps = pc.fill_null(pc.match_substring_regex(pa.array(text), f"^(?:{_GAPS})$"), False)
    return text.mask(np.asarray(gaps))


def parse_numbers(text: pd.Series, decimal: str = ".") -> tuple[np.ndarray, np.ndarray]:
    """The float64 value of each cell, and which cells hold something other than a number or a gap.

    Takes thousands separators, currency signs, percentages, accountants' brackets, and true and false.
    """
    if decimal == ".":
        try:
            return np.array(pc.cast(pa.array(text), pa.float64())), np.zeros(len(text), bool)
        except pa.ArrowInvalid:
            pass
    text = without_gaps(text)
    cells = pc.utf8_lower(pa.array(text))
    # Only full-width forms are normalised: NFKC would also read 10² as 102.
    full_width = pc.match_substring_regex(cells, r"[\x{ff10}-\x{ff19}]")
    cells = pc.if_else(full_width, pc.utf8_normalize(cells, "NFKC"), cells)
    percent = np.asarray(pc.fill_null(pc.ends_with(cells, "%"), False))
    for pattern, replacement in (
        (rf"{_CURRENCY}|{_SPACE}*%$|^'", ""),
        (r"^\x{2212}(.*)$|^\((.*)\)$|^(.*\d)-$", r"-\1\2\3"),
        ("^true$", "1"),
        ("^false$", "0"),
    ):
        cells = pc.replace_substring_regex(cells, pattern, replacement)
    separator = rf"(?:[{',' if decimal == '.' else '.'}'\x{{2019}}]|{_SPACE})"
    whole = rf"(?:\d+|[1-9]\d{{0,2}}(?:{separator}\d{{3}})+|[1-9]\d?(?:{separator}\d\d)+{separator}\d{{3}})"
    number = rf"^[+-]?(?:(?:{whole}(?:[{decimal}]\d*)?|[{decimal}]\d+)(?:e[+-]?\d+)?|inf|infinity)$"
    cells = pc.if_else(pc.match_substring_regex(cells, number), cells, None)
    cells = pc.replace_substring(pc.replace_substring_regex(cells, separator, ""), decimal, ".")
    values = np.array(pc.cast(cells, pa.float64())) / np.where(percent, 100, 1)
    return values, np.isnan(values) & text.notna().to_numpy()


def find_decimal_mark(text: pd.Series, preferred: str = ".") -> str:
    """The mark that reads more of a column's cells as numbers."""
    if not text.str.contains(",", regex=False).any() and preferred == ".":
        return preferred
    return min((preferred, ".", ","), key=lambda mark: parse_numbers(text, mark)[1].sum())


def parse_dates(text: pd.Series, date_format: str) -> pd.Series:
    """Instants in UTC, with NaT for whatever does not fit the format."""
    return pd.to_datetime(text, format=date_format, errors="coerce", utc=True)


def find_date_format(text: pd.Series, *, dayfirst: bool | None = None, share: float = 1.0) -> str | None:
    """The format that reads at least `share` of a column's cells as dates, if there is one.

    Raises:
        ValueError: if day-first and month-first both fit and disagree, and `dayfirst` does not settle it.
    """
    cells = without_gaps(text).dropna()
    shaped = cells.head(100)[cells.head(100).str.match(_DATE_SHAPE)]
    if len(shaped) == 0 or len(shaped) < share * min(len(cells), 100):
        return None
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # pandas warns when its guess goes against `dayfirst`.
        guessed = [guess_datetime_format(shaped.iloc[0], dayfirst=first) for first in (False, True)]
    if guessed[0] is not None and guessed[0].startswith("%Y"):
        guessed[1] = None  # Nobody writes year, day, month.
    for pair in (("ISO8601",), guessed, *_SHORT_YEARS):
        readings = {form: parse_dates(cells, form) for form in pair if form is not None}
        best = max((dates.count() for dates in readings.values()), default=0)
        if best < share * len(cells):
            continue
        forms = [form for form, dates in readings.items() if dates.count() == best]
        if dayfirst is None and not readings[forms[0]].equals(readings[forms[-1]]):
            example = cells[readings[forms[0]] != readings[forms[-1]]].iloc[0]
            raise ValueError(
                f"Column {text.name!r} holds dates such as {example!r}, where either the day or the month may come "
                "first. Set dayfirst to true or false, or write them as year-month-day."
            )
        return forms[-1] if dayfirst else forms[0]
    return None
