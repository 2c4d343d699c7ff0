"""Dates and times as people write them, and the clock that they are read on."""

import contextlib
import dataclasses
import functools
import itertools
import re
import zoneinfo

import numpy as np
import pandas as pd
import pyarrow as pa

from tfmjax.tables.cells import as_text, cast, distinct, extract, first_cell, matches, replace, tidy

DAY = 86_400
_HOUR = 3600
_MONTH = "(?:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)"
_YEAR = r"(?:1[6-9]|2[01])\d\d"
# Loose on purpose: it only spares the parser columns of something else.
SHAPE = (
    rf"(?i)\d[-/. 年] ?\d\d?[-/. 月] ?\d|\d:\d\d|\d{{8}}T\d|{_MONTH}.*\d\d|\d.?{_MONTH}|^{_YEAR}[-/ qmw]+\d"
    rf"|^q?\d\d?[-/ ]?{_YEAR}$|^(?:\d\d?\.?[-/ ])?[\pL ]{{3,}}\.?[-/ ](?:de )?(?:{_YEAR}|\d\d)\b"
)
_STAMP = (
    r"^(?P<date>|.*?(?:[ ,_]|\dT|\d{4}:))(?P<hour>\d{1,3})"
    r"(?::(?P<minute>[0-5]\d(?:\.\d+)?)(?::(?P<second>[0-6]\d(?:[.,]\d+)?))?"
    r" ?(?P<half>(?i:[ap]\.?m\.?))?| ?(?P<bare_half>(?i:[ap]m)))"
    r" ?(?P<abbreviation>Z|UTC|[A-Z]{1,4}T)? ?(?P<offset>[+-]\d\d?(?::?\d\d)?)?"
    r" ?\[?(?P<zone>[A-Z]\w+/[\w/+-]+)?\]?(?: ?(?:[A-Z]{3,4}|\(.*\)|[A-Za-z ]+ Time|Uhr|h))?(?P<year> \d{4})?$"
)
# Clocks without colons, as in 20240328T183000, 2024-03-28T18Z and 28.03.2024 18.30.
_BARE_CLOCKS = (
    (r"^(\d{8})[T ](\d\d)(\d\d)(\d\d)", r"\1 \2:\3:\4"),
    (r"(\dT\d\d)($|[Z+-])", r"\1:00\2"),
    (r"^(\S{8,10} \d\d?)\.(\d\d)\.(\d\d)$", r"\1:\2:\3"),
    (r"^(\S{8,10} \d\d?)[.h](\d\d)$", r"\1:\2"),
)
_LANGUAGES = ("cs", "da", "de", "de_AT", "es", "fr", "it", "nb", "nl", "pl", "pt", "ru", "sv", "tr", "en")
_TRIPLE = r"^(?:[A-Za-z]+,? )?(?P<first>\d\d?)(?P<separator>[-/. ]) ?(?P<second>\d\d?)[-/. ] ?(?P<third>\d\d|\d{4})$"
# Tried once separators are spaces. None of them leaves a doubt about which number is the day.
_FORMATS = ("%Y %m %d", "%Y %m", "%m %Y", "%G w%V %u", "%d %b %y", "%b %d %y", "%b %y")
_ABBREVIATIONS = {"Z": 0, "UTC": 0, "GMT": 0, "BST": 1, "CET": 1, "CEST": 2, "EET": 2, "EEST": 3, "JST": 9}
_ABBREVIATIONS |= {"EST": -5, "EDT": -4, "CST": -6, "CDT": -5, "MST": -7, "MDT": -6, "PST": -8, "PDT": -7}


@dataclasses.dataclass
class DateFormat:
    """What a column's cells leave open.

    Attributes:
        dayfirst: The user's word on 01/02/2024, for a separator that `orders` lacks.
        orders: For each separator, the order of day, month and year, such as "dmy".
        last_year: The latest year that two digits can stand for.
        zone: The zone whose clock is read, if the column has just one.
        offsets: Otherwise, the offsets from UTC that it holds, in seconds. Each cell is read on its own clock.
    """

    dayfirst: bool | None = None
    orders: dict[str, str] = dataclasses.field(default_factory=dict)
    last_year: int | None = None
    zone: str | None = None
    offsets: list[float] = dataclasses.field(default_factory=list)


def parse_dates(column: pd.Series, known: DateFormat) -> tuple[pd.DataFrame, DateFormat]:
    """What each cell says, and `known` completed by what the column shows.

    Returns:
        A row for each cell, and the format. `seconds` count from 1970 on the cell's own clock, or from midnight
        unless it is `dated`; they are NaN for a gap or a `word`. `offset` from UTC is NaN if the cell gives none.
        A `doubtful` cell would be another date in another order of day and month.
    """
    found = dataclasses.replace(known, orders=dict(known.orders))
    dates = column
    if column.dtype.kind != "M":
        text = as_text(column)
        try:
            dates = cast(text, pa.timestamp("us")).to_pandas()
        except pa.ArrowInvalid:
            codes, written = distinct(text)
            cells = _parse_written(tidy(written), found).take(codes).reset_index(drop=True)
    if dates.dtype.kind == "M":
        seconds = _seconds(dates)
        offset = np.nan if dates.dt.tz is None else seconds - _seconds(dates.dt.tz_convert(None))
        cells = pd.DataFrame({"seconds": seconds, "offset": offset, "dated": True, "word": False, "doubtful": False})
        found.zone = getattr(dates.dt.tz, "key", getattr(dates.dt.tz, "zone", None))
    found.offsets = sorted(cells["offset"].dropna().round().unique().tolist())
    found.zone = found.zone or ("UTC" if found.offsets == [0] else None)
    if found.last_year is None and cells["seconds"].count():
        found.last_year = 1970 + int(cells["seconds"].median() / DAY / 365.25) + 50
    return cells, found


def refuse_doubts(column: pd.Series, cells: pd.DataFrame) -> None:
    if cells["doubtful"].any():
        raise ValueError(
            f"Column {column.name!r} holds dates such as {first_cell(column, cells['doubtful'].to_numpy())}, where "
            "the day may or may not come first. Set dayfirst to true or false, or write them as 2024-03-28."
        )


def local_seconds(column: pd.Series, cells: pd.DataFrame, trained: DateFormat) -> np.ndarray:
    """The cells on the clock of the training column. A cell that names no zone is taken to be on it already."""
    seconds, offset = cells["seconds"].to_numpy(), cells["offset"].to_numpy().round()
    zoned = ~np.isnan(seconds + offset)
    if trained.zone is not None and zoned.any():
        instants = pd.Series(pd.to_datetime(np.where(zoned, seconds - offset, 0).astype(np.int64), unit="s", utc=True))
        shift = _seconds(instants.dt.tz_convert(trained.zone)) - _seconds(instants)
        return np.where(zoned, seconds - offset + shift, seconds)
    # Summer time moves a place's offset by an hour, and seldom onto UTC's.
    near = [each + step for each in trained.offsets for step in (-_HOUR, _HOUR) if each + step != 0]
    foreign = zoned & ~np.isin(offset, trained.offsets + near) & bool(trained.offsets)
    if foreign.any() and len(trained.offsets) > 1:
        raise ValueError(
            f"Column {column.name!r} has {first_cell(column, foreign)}, in a time zone that training did not hold. "
            "Write it in local time, as the training rows are."
        )
    return np.where(foreign, seconds - offset + sum(trained.offsets), seconds)


def _seconds(dates: pd.Series) -> np.ndarray:
    """Since 1970, on the dates' own clock."""
    return (dates.dt.tz_localize(None).to_numpy("datetime64[us]") - np.datetime64(0, "us")) / np.timedelta64(1, "s")


def _floats(text: pd.Series) -> np.ndarray:
    return np.nan_to_num(np.array(cast(replace(text.mask(text == ""), ",", "."), pa.float64())))


def _parse_written(text: pd.Series, found: DateFormat) -> pd.DataFrame:
    for pattern, replacement in _BARE_CLOCKS:
        text = replace(text, pattern, replacement)
    parts = extract(text, _STAMP)
    timed, half = matches(parts["hour"], "."), parts["half"] + parts["bare_half"]
    hour = _floats(parts["hour"])
    hour = np.where(matches(half, "."), hour % 12 + 12 * matches(half, "(?i)p"), hour)
    clock = _HOUR * hour + 60 * _floats(parts["minute"]) + _floats(parts["second"])
    codes, dates = distinct(replace(parts["date"], r"(?:[ ,_T:-]|\bat\b)+$", "").add(parts["year"]).where(timed, text))
    days, doubtful = _parse_days(dates, found)
    dated = ~matches(dates, r"^$|^\d+ days?$")
    days[~dated] = _floats(replace(dates[~dated], r"\D", ""))
    opening_hours = matches(parts["offset"], "^-") & ~matches(parts["second"], ".")  # such as 9:00-17:00
    seconds = np.where(np.where(dated[codes], hour > 24, opening_hours), np.nan, days[codes] * DAY + clock)

    shift = extract(parts["offset"], r"^(?P<sign>.)(?P<hours>\d\d??):?(?P<minutes>\d\d)?$")
    hours = (_floats(shift["hours"]) + _floats(shift["minutes"]) / 60) * np.where(matches(shift["sign"], "-"), -1, 1)
    named = parts["abbreviation"].map(_ABBREVIATIONS).to_numpy(np.float64, na_value=np.nan)
    offset = _HOUR * np.where(matches(shift["sign"], "."), hours, named)
    zones = set(parts["zone"].unique()) - {""}
    found.zone = None
    for zone in zones:
        with contextlib.suppress(zoneinfo.ZoneInfoNotFoundError, ValueError, OSError):
            own = (parts["zone"] == zone).to_numpy(bool) & np.isnan(offset)
            clocks = pd.Series(pd.to_datetime(seconds[own], unit="s"))
            placed = clocks.dt.tz_localize(zoneinfo.ZoneInfo(zone), np.ones(len(clocks), bool), "shift_forward")
            offset[own] = _seconds(placed) - _seconds(placed.dt.tz_convert(None))
            found.zone = zone if len(zones) == 1 else None
    word = np.isnan(seconds) & text.notna().to_numpy()
    return pd.DataFrame(
        {"seconds": seconds, "offset": offset, "dated": dated[codes], "word": word, "doubtful": doubtful[codes]}
    )


def _days(text: pd.Series, date_format: str) -> pd.Series:
    return pd.to_datetime(text, format=date_format, errors="coerce", utc=True).dt.tz_localize(None).dt.as_unit("s")


@functools.cache
def _months() -> dict[str, str]:
    """Each name of a month as its English abbreviation, and the small words of dates as nothing."""
    from babel.dates import get_month_names

    english, names = get_month_names("abbreviated", locale="en"), {"de": "", "er": ""}
    for language, width, context in itertools.product(_LANGUAGES, ("abbreviated", "wide"), ("format", "stand-alone")):
        for month, name in get_month_names(width, context, language).items():  # type: ignore[arg-type]
            names[name.lower().rstrip(".")] = english[month]
    return names | {"mrz": "Mar"}


def _in_english(cell: str) -> str:
    return re.sub(r"[^\W\d_]+", lambda word: _months().get(word[0].lower(), word[0]), cell)


def _parse_days(text: pd.Series, found: DateFormat) -> tuple[np.ndarray, np.ndarray]:
    """Days since 1970 of dates without a time, and which of them are doubtful."""
    if (named := matches(text, r"\pL{3}")).any():
        text = text.mask(named, text[named].map(_in_english))
    dates, doubtful = pd.Series(pd.NaT, text.index, "datetime64[s]"), pd.Series(False, text.index)
    triples = extract(text, _TRIPLE)
    for separator, group in triples[triples["separator"] != ""].groupby("separator"):
        dates[group.index], doubtful[group.index] = _parse_triples(group, separator, found)
    spaced = text.str.lower().where(triples["separator"] == "")
    for pattern, replacement in (
        (r"^(\d{4})(\d\d)(\d\d)$", r"\1 \2 \3"),
        (r"^q([1-4])[-/ ]?(\d{4})$", r"\2q\1"),
        *((rf"^(\d{{4}})[-/ ]?q{quarter}$", rf"\1 {3 * quarter - 2}") for quarter in range(1, 5)),
        (r"^(\d{4})-?(w\d\d)$", r"\1 \2 1"),
        (r"^(\d{4})m(\d\d?)$|^(\d\d?)([a-z]{3})(\d\d)$", r"\1\3 \2\4 \5"),
        (r"[-/.,' 年月日]+", " "),
    ):
        spaced = replace(spaced, pattern, replacement).str.strip()
    for date_format in _FORMATS:
        dates = dates.fillna(_days(spaced[dates.isna()], date_format))
    # With a month's name and a whole year, dateutil is sure of any order, and knows weekdays and ordinals.
    named = text[dates.isna() & matches(text, f"(?i){_MONTH}") & matches(text, r"^.{0,40}\d{4}.{0,20}$")]
    dates = dates.fillna(_days(named, "mixed"))

    short = dates.notna() & ~matches(text, r"\d{4}")
    if short.any():
        found.last_year = found.last_year or _last_year(dates[short].dt.year.unique())
        centuries = (found.last_year - dates[short].dt.year) // 100
        for count, group in dates[short].groupby(centuries):
            dates[group.index] = group + pd.DateOffset(years=100 * int(count))
    return _seconds(dates) / DAY, doubtful.to_numpy()


def _last_year(years: np.ndarray) -> int:
    """The century turns in the middle of the longest run of two-digit years that the column lacks."""
    years = np.sort(years % 100)
    gaps = np.diff(years, append=years[0] + 100)
    return 2000 + int(years[gaps.argmax()] + gaps.max() // 2) % 100


def _parse_triples(group: pd.DataFrame, separator: str, found: DateFormat) -> tuple[pd.Series, pd.Series | bool]:
    """Dates such as 01/02/24, in the order that reads most of them."""
    spaced = group["first"] + " " + group["second"] + " " + group["third"]
    readings = {
        order: _days(spaced, form).fillna(_days(spaced, form.replace("y", "Y")))
        for order, form in {"mdy": "%m %d %y", "dmy": "%d %m %y", "ymd": "%y %m %d"}.items()
    }
    if separator in found.orders:
        return readings[found.orders[separator]], False
    best = max(dates.count() for dates in readings.values())
    orders = [order for order, dates in readings.items() if dates.count() == best]
    # Most short years could also come first. That is a rival only if the last number varies as days do.
    if len(orders) > 1 and group["third"].nunique() <= max(group["first"].nunique(), 12):
        orders = [order for order in orders if order != "ymd"]
    # Nobody writes the month first with points.
    dayfirst = True if found.dayfirst is None and separator == "." and "ymd" not in orders else found.dayfirst
    if dayfirst is not None:
        orders = [order for order in orders if (order == "dmy") == dayfirst][:1] or orders[:1]
    dates = readings[orders[0]]
    if len(orders) == 1:
        found.orders[separator] = orders[0]
    return dates, dates.notna() & (dates != readings[orders[-1]])
