"""How one column of numbers, categories or dates becomes features. Every field is plain data, so fits can be saved."""

import dataclasses
from typing import Protocol

import numpy as np
import pandas as pd

from tfmjax.tables.cells import as_text, find_decimal_mark, parse_dates, parse_numbers, without_gaps

_YEAR = 365.2425
_EPOCH = pd.Timestamp(0, unit="s", tz="UTC").as_unit("s")


class Encoding(Protocol):
    """Turns the column called `name` into a `[rows, features]` block."""

    name: str

    @property
    def categorical(self) -> list[bool]: ...

    def __call__(self, column: pd.Series) -> np.ndarray: ...


def _refuse_unread(column: pd.Series, unread: np.ndarray, expected: str) -> None:
    if unread.any():
        row = int(np.argmax(unread))
        raise ValueError(
            f"Column {column.name!r} held {expected} in training, but has {column.iloc[row]!r} at position {row}."
        )


def read_numbers(column: pd.Series, decimal: str = ".") -> tuple[np.ndarray, np.ndarray]:
    """A column of any type as float64, and which cells hold something other than a number or a gap."""
    if pd.api.types.is_timedelta64_dtype(column):
        column = column.dt.total_seconds()
    if pd.api.types.is_complex_dtype(column):
        raise ValueError(f"Complex data not supported, as in column {column.name!r}.")
    if pd.api.types.is_numeric_dtype(column):
        return column.to_numpy(np.float64, na_value=np.nan), np.zeros(len(column), bool)
    text = as_text(column)
    return parse_numbers(text, find_decimal_mark(text, decimal))


def read_days(column: pd.Series, date_format: str = "ISO8601") -> tuple[np.ndarray, np.ndarray]:
    """Days since 1970 in UTC, and which cells hold something other than a date or a gap."""
    if pd.api.types.is_datetime64_any_dtype(column):
        dates = pd.to_datetime(column, utc=True)
    else:
        column = without_gaps(as_text(column))
        dates = parse_dates(column, date_format)
        dates = dates.fillna(parse_dates(column.where(dates.isna()), "ISO8601"))
    days = ((dates - _EPOCH) / pd.Timedelta(days=1)).to_numpy(np.float64, na_value=np.nan)
    return days, np.isnan(days) & column.notna().to_numpy()


def read_levels(column: pd.Series) -> pd.Series:
    """Cells as level names. A gap turns a column of integers into floats, so 3.0 must be the level 3."""
    return as_text(column).str.replace(r"^(-?\d+)\.0$", r"\1", regex=True).str.normalize("NFC")


@dataclasses.dataclass
class Numbers:
    """Infinities count as missing. Words such as "<5" form a category beside the number, if training held any."""

    name: str
    words: list[str] = dataclasses.field(default_factory=list)
    decimal: str = "."

    @classmethod
    def fit(cls, column: pd.Series, words: np.ndarray) -> "Numbers":
        if pd.api.types.is_numeric_dtype(column):
            return cls(str(column.name))
        return cls(str(column.name), sorted(read_levels(column[words]).unique()), find_decimal_mark(as_text(column)))

    @property
    def categorical(self) -> list[bool]:
        return [False, True] if self.words else [False]

    def __call__(self, column: pd.Series) -> np.ndarray:
        values, unread = read_numbers(column, self.decimal)
        values = np.where(np.isfinite(values), values, np.nan)
        if not self.words:
            _refuse_unread(column, unread, "numbers")
            return values[:, None]
        codes = Categories(self.name, self.words)(column)[:, 0]
        return np.column_stack([values, np.where(unread, codes, len(self.words))])


@dataclasses.dataclass
class Categories:
    """Codes from 0, with NaN for a gap and -1 for a level that training did not hold."""

    name: str
    levels: list[str]

    @property
    def categorical(self) -> list[bool]:
        return [True]

    def __call__(self, column: pd.Series) -> np.ndarray:
        cells = read_levels(column)
        return np.where(cells.isna(), np.nan, pd.Index(self.levels, dtype=cells.dtype).get_indexer(cells))[:, None]


@dataclasses.dataclass
class Dates:
    """A trend, and the weekday, season and time of day where the training rows show them."""

    name: str
    date_format: str
    weekday: bool
    periods: list[float]
    allow_words: bool = False

    @classmethod
    def fit(cls, column: pd.Series, date_format: str) -> "Dates":
        days, unread = read_days(column, date_format)
        days = days[~np.isnan(days)]
        # A cycle seen less than once is only the trend again, and would bend forecasts past the last date.
        periods = [period for period in (_YEAR, 1.0) if np.ptp(days) >= period and np.ptp(days % period) > 0]
        weekday = bool(np.ptp(days) >= 7 and np.ptp(np.floor(days) % 7) > 0)
        return cls(str(column.name), date_format, weekday, periods, bool(unread.any()))

    @property
    def categorical(self) -> list[bool]:
        return [False] * (1 + 2 * len(self.periods)) + [True] * self.weekday

    def __call__(self, column: pd.Series) -> np.ndarray:
        days, unread = read_days(column, self.date_format)
        if not self.allow_words:
            _refuse_unread(column, unread, "dates")
        cycles = [wave(2 * np.pi * (days % period) / period) for period in self.periods for wave in (np.sin, np.cos)]
        return np.column_stack([days, *cycles, *[np.floor(days) % 7] * self.weekday])
