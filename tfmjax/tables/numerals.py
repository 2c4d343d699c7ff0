"""Numbers as people and spreadsheets write them, and which mark stands before their decimals."""

import decimal
import numbers
from collections.abc import Collection
from typing import NamedTuple, TypedDict

import numpy as np
import pandas as pd
import pyarrow as pa

from tfmjax.tables.cells import as_text, cast, distinct, extract, first_cell, is_mostly, matches, replace, tidy

CURRENCY = r"(?:[A-Z]{0,2}\p{Sc}|USD|EUR|GBP|CHF|JPY|CNY|INR|CAD|AUD|NZD|SEK|NOK|DKK|PLN|CZK|BRL|MXN|ZAR|Rs\.?|kr\.?)"
_SIGN = r"[-+(\x{2212}\x{2013}]?"
_PARTS = (
    rf"^(?P<bound>[<>]=?|[≤≥])? ?(?P<outer>{_SIGN}) ?(?P<currency>{CURRENCY})? ?(?P<inner>{_SIGN})"
    r"(?P<digits>[.,]?\d(?:[\d.,' \x{2019}]*\d)?[.,]?(?:[eE][+-]?\d+)?|(?i:inf|infinity))(?P<plus>\+?)"
    r" ?(?P<unit>[\pL\p{Sc}%‰°/]*(?:m|ft)[23]|(?:[\pL\p{Sc}%‰°]|/\pL)(?:[\pL\p{Sc}²³°/. ]|/100)*)?(?P<close>[)-]?)$"
)
_DOUBTFUL = r"^[+-]?[1-9]\d{0,2}[.,]\d{3}$"
_TOO_LONG_FOR_A_UNIT = "^.{16}"
# Identifiers and dates, told at a glance: parsing a million of them in vain would take seconds.
NO_NUMBER = r"^(?:[A-Za-z]|[A-Za-z]{4,})[-_]?\d|[1-9]\d?[-/:]\d"
_MARKS = "decimal_marks"


class Marks(TypedDict):
    """What a table says about its decimal mark. It travels in `attrs`, so a column taken from the table keeps it.

    Attributes:
        given: The mark that the user named, if any.
        shown: The marks that its columns of numbers show beyond doubt.
        suspect: The separators that prove nothing by default, such as both in a file with semicolons.
    """

    given: str | None
    shown: str
    suspect: str


class Numerals(NamedTuple):
    """What each cell of a column says on its own.

    Attributes:
        value: NaN for a gap or a `word`.
        point: Whether it was read with a decimal point; `comma` likewise.
        doubtful: Whether that mark may also separate thousands, as in 1,234.
        bound: -1 for <30, 1 for >30, and otherwise 0.
        unit: A position in `unit_names`, where 0 is "" and stands for a bare number.
    """

    value: np.ndarray
    word: np.ndarray
    point: np.ndarray
    comma: np.ndarray
    doubtful: np.ndarray
    bound: np.ndarray
    unit: np.ndarray
    unit_names: list[str]

    @property
    def shown(self) -> str:
        """The decimal marks that some cell shows beyond doubt."""
        return "".join(mark for mark, at in ((".", self.point), (",", self.comma)) if (at & ~self.doubtful).any())

    def has_unit(self, names: Collection[str]) -> np.ndarray:
        return np.array([name in names for name in self.unit_names])[self.unit]

    def values(self, mark: str | None) -> np.ndarray:
        """The values where `mark` is the decimal mark. Percentages become fractions."""
        values, thousands = self.value.copy(), self.doubtful & (self.point if mark == "," else self.comma)
        values[thousands] = np.round(1000 * values[thousands])
        if "%" in self.unit_names:
            values[self.has_unit(["%"])] /= 100
        return values


def parse_numbers(column: pd.Series) -> Numerals:
    no, zero = np.zeros(len(column), bool), np.zeros(len(column), np.int8)
    if pd.api.types.is_numeric_dtype(column):
        return Numerals(column.to_numpy(np.float64, na_value=np.nan), no, no, no, no, zero, zero, [""])
    text = as_text(column)
    try:
        values = np.array(cast(text, pa.float64()))
        cells = Numerals(values, no, matches(text, r"\."), no, matches(text, _DOUBTFUL), zero, zero, [""])
    except pa.ArrowInvalid:
        codes, written = distinct(text)
        cells = _parse_written(tidy(written))
        cells = cells._replace(**{name: getattr(cells, name)[codes] for name in cells._fields[:-1]})
    if column.dtype == object and pd.api.types.infer_dtype(column) != "string":
        # A cell that is a number already, as in a workbook, has no mark.
        marked = np.array([not isinstance(cell, numbers.Real | decimal.Decimal) for cell in column], bool)
        cells = cells._replace(point=cells.point & marked, doubtful=cells.doubtful & marked)
    return cells


def _number(mark: str, separator: str) -> str:
    """Digits in groups of three, or of two as in India, then the decimals."""
    separators = (separator, " ", r"['\x{2019}]")
    grouped = "|".join(rf"[1-9]\d{{0,2}}(?:(?:{each}\d{{3}})+|(?:{each}\d\d)+{each}\d{{3}})" for each in separators)
    return rf"(?i)^(?:(?:(?:\d+|{grouped})(?:{mark}\d*)?|{mark}\d+)(?:e[+-]?\d+)?|inf|infinity)$"


def _parse_written(text: pd.Series) -> Numerals:
    # A price of 12,- has no cents, and is not negative.
    for pattern, replacement in (("(?i)^true$", "1"), ("(?i)^false$", "0"), (r"(\d)[.,][-\x{2013}]+", r"\1")):
        text = replace(text, pattern, replacement)
    parts = extract(text, _PARTS)
    digits, signs = parts["digits"], parts["outer"] + parts["inner"] + parts["close"]
    point, comma = matches(digits, _number(r"\.", ",")), matches(digits, _number(",", r"\."))
    doubtful = matches(digits, _DOUBTFUL)
    point &= ~(doubtful & matches(digits, ","))
    comma &= ~(doubtful & point)
    read = (point | comma) & matches(signs, r"^(?:[^()]?|\(\))$") & ~matches(parts["unit"], _TOO_LONG_FOR_A_UNIT)
    plain = replace(digits, r"[ '\x{2019}]", "")
    plain = replace(plain, ",", "").where(point, replace(replace(plain, r"\.", ""), ",", "."))
    values = np.array(cast(plain.where(read), pa.float64()))
    unit, names = distinct(
        pd.concat([pd.Series([""], dtype=text.dtype), (parts["currency"] + parts["unit"]).where(read, "")])
    )
    return Numerals(
        value=np.where(matches(signs, "[^+]"), -values, values),
        word=~read & text.notna().to_numpy(),
        point=read & point & ~comma,
        comma=read & comma & ~point,
        doubtful=read & doubtful,
        bound=read
        * (matches(parts["bound"] + parts["plus"], "[>≥+]").astype(np.int8) - matches(parts["bound"], "[<≤]")),
        unit=unit[1:],
        unit_names=names.tolist(),
    )


def with_marks(frame: pd.DataFrame, given: str | None = None, suspect: str = "") -> pd.DataFrame:
    """The table with its `Marks`. One that has them, from a file with more columns perhaps, keeps them."""
    if given not in (None, ".", ","):
        raise ValueError(f"decimal must be '.' or ',', not {given!r}.")
    marks = frame.attrs.get(_MARKS)
    if marks is None:
        shown = ""
        for name, dtype in frame.dtypes.items():
            if pd.api.types.is_string_dtype(dtype) and matches(as_text(frame[name]), r"[.,]\d").any():
                cells = parse_numbers(frame[name])
                shown += cells.shown * is_mostly(~np.isnan(cells.value), cells.word)
        marks = Marks(given=None, shown="".join(sorted(set(shown))), suspect=suspect)
    frame = frame.copy(deep=False)
    frame.attrs = {_MARKS: marks | {"given": given or marks["given"]}}
    return frame


def table_mark(table: pd.DataFrame | pd.Series) -> str | None:
    """The one decimal mark of a table, if it was named or is shown."""
    marks = table.attrs.get(_MARKS, {"given": None, "shown": ""})
    return marks["given"] or (marks["shown"] if len(marks["shown"]) == 1 else None)


def choose_mark(column: pd.Series, cells: Numerals, trained: str | None = None) -> str | None:
    """The column's decimal mark: that of training, or else the one that it or its table shows.

    Raises:
        ValueError: if a cell such as 1,234 depends on the mark, and the evidence is missing or contradictory.
    """
    marks: Marks = column.attrs.get(_MARKS, Marks(given=None, shown="", suspect=""))
    own, doubtful = cells.shown, cells.doubtful
    if marks["given"] and own in ("", ".,", marks["given"]):
        return marks["given"]
    shown = own or marks["shown"]
    if trained is not None and (trained in shown or not shown):
        return trained
    # Training gives way only to a table that is plainly written the other way throughout.
    plain = own == marks["shown"] and 2 * doubtful.sum() < (cells.point | cells.comma).sum()
    if len(shown) == 1 and (trained is None or marks["given"] or plain):
        return shown
    if not doubtful.any():
        return trained
    if not own and trained is None:
        # 1.200 beside 950 is written neither to a fixed number of decimals nor to the fewest.
        uneven = matches(as_text(column), r"\.\d\d0\b").any() and (abs(cells.value[~doubtful]) >= 100).any()
        suspect = marks["suspect"] + "." * bool(uneven)
        doubtful = doubtful & np.where(cells.point, "." in suspect, "," in suspect)
        if not doubtful.any():
            return "."
    raise ValueError(
        f"{first_cell(column, doubtful)}, column {column.name!r}, may hold decimals or thousands"
        f"{', since this table has another decimal mark than the training table' * (trained is not None)}. "
        "Set decimal to '.' or ','."
    )
