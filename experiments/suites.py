"""Write the dated and the grouped suite: real tables, with a column named `time` or `group`.

python -m experiments.suites --tables=BENCH,CORPUS --output=out/suites
tfmjax evaluate --tables=out/suites/dated --time=time --holdout=0.2 --workdir=out/dated
tfmjax evaluate --tables=out/suites/grouped --groups=group --holdout=0.2 --workdir=out/grouped
"""

import dataclasses
from collections.abc import Callable, Sequence
from pathlib import Path

import numpy as np
import pandas as pd
from absl.flags import FlagValues

from tfmjax.cli import command, flags
from tfmjax.tables import table_files

Column = Callable[[pd.DataFrame], pd.Series]


def _taken(name: str) -> Column:
    return lambda table: table.pop(name)


def _date(year: str = "year", month: str = "month", day: str = "day", century: int = 0) -> Column:
    """The parts give way to the date."""
    return lambda t: pd.to_datetime({"year": century + t.pop(year), "month": t.pop(month), "day": t.pop(day)})


def _days_from_weekdays(table: pd.DataFrame) -> pd.Series:
    """The rows are in order, and a new day shows as a new weekday."""
    return pd.Timestamp("2011-01-01") + pd.to_timedelta((table["weekday"].diff().fillna(0) % 7).cumsum(), "D")


def _runs_of_years(table: pd.DataFrame) -> pd.Series:
    """A panel without its labels: each unit's years follow one another."""
    return (table["year"].diff() <= 0).cumsum()


DATED: dict[str, Column] = {
    "avocado_sales": _date(),
    "bike_sharing": _days_from_weekdays,
    "bias_correction": lambda t: pd.to_datetime(t.pop("Date")),
    "garment_productivity": lambda t: pd.to_datetime(t.pop("date")),
    "wind": _date(century=1900),
    "walmart_weekly_sales": lambda t: pd.to_datetime(
        (t.pop("year") * 1000 + t.pop("day_of_year")).astype(str), format="%Y%j"
    ),
    "uci_seoul_bike": _date(),
    "modeldata_chicago": lambda t: pd.Timestamp("2001-01-22") + pd.to_timedelta(t.index.to_series(), "D"),
    "mosaicdata_weather": _date(),
    **dict.fromkeys(
        ["ecdat_cigar", "ecdat_produc", "aer_oecdgas", "weka_strikes", "aer_psid7682", "aer_fatalities"], _taken("year")
    ),
}
GROUPED: dict[str, Column] = {
    "avocado_sales": _taken("region"),
    "bias_correction": _taken("station"),
    "garment_productivity": _taken("team"),
    "walmart_weekly_sales": _taken("Store"),
    "ecdat_produc": _taken("state"),
    "aer_oecdgas": _taken("country"),
    "weka_strikes": _taken("country"),
    **dict.fromkeys(
        ["ecdat_cigar", "aer_psid7682", "aer_fatalities", "ecdat_crime", "ecdat_males", "wooldridge_airfare"],
        _runs_of_years,
    ),
}


@dataclasses.dataclass(frozen=True)
class Suites:
    """Where to read and write.

    Attributes:
        tables: The folders that hold the tables.
        output: The folder for `dated/` and `grouped/`.
    """

    tables: tuple[str, ...]
    output: Path


def main(argv: Sequence[str]) -> None:
    values = FlagValues()
    flags.define(values, Suites)
    flags.parse(values, argv, usage=__doc__)
    job = flags.read(values, Suites)
    files = {name: path for folder in job.tables for name, path in table_files(folder).items()}
    if missing := sorted({*DATED, *GROUPED} - set(files)):
        raise ValueError(f"--tables lacks {', '.join(missing)}.")
    for suite, role, recipes in (("dated", "time", DATED), ("grouped", "group", GROUPED)):
        (job.output / suite).mkdir(parents=True, exist_ok=True)
        for name, make in recipes.items():
            column = make(table := pd.read_csv(files[name]))
            labels = column if role == "time" else np.char.add("unit ", column.to_numpy(str))
            table.assign(**{role: labels})[column.notna()].to_csv(job.output / suite / f"{name}.csv", index=False)


if __name__ == "__main__":
    command.run(main)
