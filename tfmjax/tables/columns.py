"""What a column is, and how it becomes features.

Each `fit` decides from the whole column, whatever the order of its rows, and gives None for a column of another kind.
The decision is plain data, so that it can be saved, and every later table is read by it.
"""

import dataclasses
import logging
from typing import ClassVar, Protocol

import numpy as np
import pandas as pd

from tfmjax.tables.categories import Categories
from tfmjax.tables.cells import as_text, first_cell, is_mostly, matches, with_plain_type
from tfmjax.tables.dates import DAY, SHAPE, DateFormat, local_seconds, parse_dates, refuse_doubts
from tfmjax.tables.numerals import CURRENCY, NO_NUMBER, Numerals, choose_mark, parse_numbers

_LOG = logging.getLogger(__name__)
_YEAR = 365.2425
_MOST_UNITS = 10
_MANY_VALUES = 20


class Encoding(Protocol):
    """Turns the column called `name` into a `[rows, features]` block."""

    kind: ClassVar[str]
    name: str

    @property
    def categorical(self) -> list[bool]: ...

    def __call__(self, column: pd.Series) -> np.ndarray: ...


def _is_of_values(column: pd.Series, read: np.ndarray, words: np.ndarray) -> bool:
    """Whether most cells were read, or the rest only repeat a few words, such as "not detected", among many values."""
    if is_mostly(read, words):
        return True
    first = ~as_text(column).duplicated().to_numpy()
    return (read & first).sum() > _MANY_VALUES and is_mostly(read & first, words & first)


def _refuse_unread(column: pd.Series, unread: np.ndarray, held: str, *, had_words: bool) -> None:
    """A new word may join those of training. A cell with a digit is a value, and must not pass for a word."""
    if not unread.any():
        return
    refused = unread & matches(as_text(column), r"\d") if had_words else unread
    if refused.any():
        raise ValueError(f"Column {column.name!r} held {held} in training, but has {first_cell(column, refused)}.")
    _LOG.warning(
        "Column %r has words among its %s: %d in all, first %s.",
        column.name,
        held,
        unread.sum(),
        first_cell(column, unread),
    )


@dataclasses.dataclass
class Numbers:
    """A number, with infinities as gaps. Bounds, several units and words each add a feature, if training held them.

    Attributes:
        decimal: The decimal mark, if training showed one.
        units: Those that training held, with "" for a bare number. None in a fit from before units were read.
        censored: Whether training held bounds, such as "<30".
        words: The cells that were no number, such as "on request".
    """

    kind: ClassVar[str] = "numbers"
    name: str
    decimal: str | None = None
    units: list[str] | None = None
    censored: bool = False
    words: list[str] = dataclasses.field(default_factory=list)

    @classmethod
    def fit(cls, column: pd.Series) -> "Numbers | None":
        if column.dtype.kind == "M":
            return None
        if not pd.api.types.is_numeric_dtype(column):
            other = matches(as_text(column), NO_NUMBER)
            if not is_mostly(~other, other):
                return None
        cells = parse_numbers(column)
        units, valued = _find_units(cells), ~np.isnan(cells.value)
        read = valued & cells.has_unit(["", *units])
        words, bounds = cells.word | (valued & ~read), cells.bound[read] != 0
        if not _is_of_values(column, read, words) or (bounds.any() and bounds.all()):
            return None
        levels = Categories.fit(column[words]).levels if words.any() else []
        return cls(str(column.name), choose_mark(column, cells), units, bool(bounds.any()), levels)

    @property
    def categorical(self) -> list[bool]:
        return [False] * (1 + self.censored) + [True] * ((len(self.units or ()) > 1) + bool(self.words))

    @property
    def plain(self) -> bool:
        return self.units in (None, [""]) and len(self.categorical) == 1

    def __call__(self, column: pd.Series) -> np.ndarray:
        features = self.read(column)
        return np.where(np.isinf(features), np.nan, features)

    def read(self, column: pd.Series) -> np.ndarray:
        cells = parse_numbers(column)
        # Release 0.1.0 read a column with words by this mark, whatever the rest of its file showed.
        settled = self.units is None and self.words
        values = cells.values(self.decimal if settled else choose_mark(column, cells, self.decimal))
        unit, usable = self._read_units(cells)
        unread = cells.word | (~np.isnan(values) & ~(usable & (self.censored | (cells.bound == 0))))
        word = Categories(self.name, self.words)(column)[:, 0] if self.words else -1
        held = f"numbers in {', '.join(filter(None, self.units))}" if self.units and any(self.units) else "numbers"
        _refuse_unread(column, unread & (word < 0), held, had_words=bool(self.words))
        values[unread] = np.nan
        flags = [cells.bound] * self.censored + [unit] * (len(self.units or ()) > 1)
        words = [np.where(unread | (word >= 0), word, len(self.words))] if self.words else []
        return np.column_stack([values, *(np.where(np.isnan(values), np.nan, flag) for flag in flags), *words])

    def _read_units(self, cells: Numerals) -> tuple[np.ndarray, np.ndarray | bool]:
        """Each cell's code among `units`, and whether its unit agrees with training."""
        known = self.units or [""]
        if known == cells.unit_names == [""]:
            return cells.unit, True
        found = pd.Series(cells.unit_names, dtype="string[pyarrow]")
        # Brackets keep the bare number's empty name from counting as a gap.
        unit = Categories(self.name, [f"[{name}]" for name in known])("[" + found + "]")[cells.unit, 0]
        money = matches(found, f"^{CURRENCY}$")[cells.unit] & (known == [""])
        percent = cells.has_unit(["%"]) & (self.units is None)
        # A bare number has the one unit of training, except that 12 among percentages may mean 12% or 1200%.
        bare = (cells.unit == 0) & (len(known) == 1) & ((known != ["%"]) | (abs(cells.value) <= 1))
        return unit, (unit >= 0) | money | percent | bare


def _find_units(cells: Numerals) -> list[str]:
    """The units of a column of measurements, with "" for bare numbers unless these plainly share the one unit."""
    bare = cells.value[np.isfinite(cells.value) & (cells.unit == 0)]
    named = sorted(cells.unit_names[1:])
    if not named:
        return [""] * bool(len(bare))
    if matches(pd.Series(named, dtype="string[pyarrow]"), f"^(?:%|{CURRENCY})$").all():
        if len(named) == 1 and (named != ["%"] or (abs(bare) <= 1).all()):
            return named
    # "2Story", "4wd" and "12 High St" are names. Measurements have few units, and several values for each.
    elif len(named) > _MOST_UNITS or pd.Series(cells.value).nunique() <= (1 if len(named) == 1 else 2 * len(named)):
        return [""]
    return [""] * bool(len(bare)) + named


def read_numbers(column: pd.Series, decimal: str | None = None) -> tuple[np.ndarray, np.ndarray]:
    """A target or weights as float64, and which cells hold something other than an exact number or a gap.

    `decimal` is the mark of the training table, if this column comes from a later one.
    """
    column = with_plain_type(column)
    cells = parse_numbers(column)
    values, units = cells.values(choose_mark(column, cells, decimal)), _find_units(cells)
    exact = ~np.isnan(values) & (cells.bound == 0) & cells.has_unit(["", *units])
    if len({unit.lower() for unit in units}) > 1:
        rare = exact & (cells.unit != np.bincount(cells.unit[exact]).argmax())
        raise ValueError(f"Column {column.name!r} mixes units, as with {first_cell(column, rare)}. Use one.")
    return np.where(exact, values, np.nan), cells.word | (~np.isnan(values) & ~exact)


@dataclasses.dataclass
class Dates:
    """A trend, and the weekday, season and time of day where the training rows show them, all on the local clock.

    Attributes:
        periods: The cycles, in days, that each give a sine and a cosine.
        dated: False for times of day and durations, such as 18:30.
        had_words: Whether training held cells such as "pending", which are gaps.
    """

    kind: ClassVar[str] = "dates"
    name: str
    date_format: DateFormat
    weekday: bool
    periods: list[float]
    dated: bool = True
    had_words: bool = False

    @classmethod
    def fit(cls, column: pd.Series, dayfirst: bool | None = None) -> "Dates | None":
        if pd.api.types.is_numeric_dtype(column):
            return None
        if column.dtype.kind != "M":
            text = as_text(column)
            shaped, valued = matches(text, SHAPE) & ~matches(text, "^.{80}"), matches(text, r"\d")
            if not shaped.any() or not is_mostly(shaped, valued & ~shaped):
                return None
        cells, date_format = parse_dates(column, DateFormat(dayfirst))
        read = cells["seconds"].notna()
        dated = bool(cells["dated"][read].mean() >= 0.5)
        unread = (cells["word"] | (read & (cells["dated"] != dated))).to_numpy()
        # A column that mixes 28/03/2024 with 03/29/2024 is dates all the same, and is refused below.
        whole_years = unread.any() and matches(text, r"^\d\d?[-/.]\d\d?[-/.](?:19|20)\d\d\b")
        if not (read.any() and _is_of_values(column, read.to_numpy() & ~unread | whole_years, unread & ~whole_years)):
            return None
        if unread.any() and (broken := unread & valued).any():
            if matches(text[broken], r"^\d\d?\.\d\d?\.\d\d?$").all() and not matches(text, r"^0\d\.").any():
                return None  # Version numbers, some of which happen to be dates.
            raise ValueError(
                f"Column {column.name!r} holds dates or times, but {first_cell(column, broken)} is none. Mend it, or "
                "make the column categorical if it holds labels."
            )
        refuse_doubts(column, cells)
        days = cells["seconds"][read].to_numpy() / DAY
        if not dated:
            return cls(str(column.name), date_format, False, [1.0] * bool(days.max() <= 1), False, bool(unread.any()))
        # A cycle seen less than once is only the trend again, and would bend forecasts past the last date.
        # One that is shorter than the step between dates, as the week is in monthly data, is noise.
        whole = np.sort(pd.unique(np.floor(days)))
        span, step = np.ptp(days), np.diff(whole).min(initial=_YEAR)
        periods = [_YEAR] * bool(span >= _YEAR and step < 365) + [1.0] * bool(span >= 1 and np.ptp(days % 1) > 1e-9)
        weekday = bool(span >= 7 and step < 28 and np.ptp(whole % 7) > 0)
        return cls(str(column.name), date_format, weekday, periods, True, bool(unread.any()))

    @property
    def categorical(self) -> list[bool]:
        return [False] * (1 + 2 * len(self.periods)) + [True] * self.weekday

    def __call__(self, column: pd.Series) -> np.ndarray:
        cells, _ = parse_dates(column, self.date_format)
        unread = cells["word"] | (cells["seconds"].notna() & (cells["dated"] != self.dated))
        order = "".join(f" ({separator.join(order).upper()})" for separator, order in self.date_format.orders.items())
        _refuse_unread(column, unread.to_numpy(), f"dates{order}" if self.dated else "times", had_words=self.had_words)
        refuse_doubts(column, cells)
        days = (local_seconds(column, cells, self.date_format) if self.dated else cells["seconds"].to_numpy()) / DAY
        cycles = [wave(2 * np.pi * (days % period) / period) for period in self.periods for wave in (np.sin, np.cos)]
        return np.column_stack([days, *cycles, *[np.floor(days) % 7] * self.weekday])
