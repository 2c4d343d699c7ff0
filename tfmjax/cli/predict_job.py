"""The flags of the predict command."""

import dataclasses
from pathlib import Path
from typing import Literal

import pandas as pd

from tfmjax.tables import read_cells, require_columns


@dataclasses.dataclass(frozen=True)
class Job:
    """What to read and write.

    Attributes:
        train: The table to learn from.
        target: The column to forecast. Training rows without one are skipped.
        test: The rows to forecast.
        output: The file for the forecasts (.csv, .tsv, .gz, .parquet or .xlsx). By default, standard output.
        quantiles: The levels to write, in this order.
        keep: Identifier columns. They are copied to the output, and are not used as features.
        categorical: Columns whose numbers are labels, such as postcodes.
        groups: A column of labels. Whole groups are held out, so that intervals hold for new groups.
        time: A column of dates or numbers. The latest rows are held out, so that intervals hold for later ones.
        exposure: A column of the years, people or like to which the target, a count or an amount, is proportional.
        total_by: A column of the test table. The output then has a row for each of its labels, with their rows' total.
        total: Write one row, with the total of all the test rows.
        distil: Forecast with, and save, a small network that learns from the fit and holds no training rows.
        save: A folder to save the fit in.
        load: A saved fit, in place of --train.
        report: An HTML page to write, with held-out intervals, calibration and the columns that mattered.
        encoding: The text encoding of the tables.
        sheet: The sheet to read, if a workbook has several that could be meant.
        test_sheet: The test table's sheet, if it is another than --sheet.
        decimal: The decimal mark, if the numbers themselves do not show it.
    """

    train: Path | None = None
    target: str | None = None
    test: Path | None = None
    output: Path | None = None
    quantiles: tuple[float, ...] = (0.05, 0.25, 0.5, 0.75, 0.95)
    keep: tuple[str, ...] = ()
    categorical: tuple[str, ...] = ()
    groups: str | None = None
    time: str | None = None
    exposure: str | None = None
    total_by: str | None = None
    total: bool = False
    distil: bool = False
    save: Path | None = None
    load: Path | None = None
    report: Path | None = None
    encoding: str = "utf-8"
    sheet: str | None = None
    test_sheet: str | None = None
    decimal: Literal[".", ","] | None = None

    def __post_init__(self) -> None:
        if (self.train is None) == (self.load is None):
            raise ValueError("Give either --train=TABLE with --target=COLUMN, or --load=FOLDER. See --help.")
        if self.train is not None and self.target is None:
            raise ValueError("--target is required: the column to forecast.")
        if self.test is None and (self.output is not None or (self.save is None and self.report is None)):
            raise ValueError("--test is required: the rows to forecast. Only --save and --report work without it.")
        for level in self.quantiles:
            if not 0 < level < 1:
                raise ValueError(f"--quantiles must lie strictly between 0 and 1, and {level:g} does not.")
        if self.sums and (self.test is None or self.distil or (self.total and self.total_by)):
            raise ValueError("Totals take either --total or --total_by, with --test and without --distil.")
        written = pd.Index([*(filter(None, [self.total_by]) if self.sums else self.keep), *self.forecast_columns])
        if written.has_duplicates:
            raise ValueError(f"The output would have two columns named {written[written.duplicated()][0]!r}.")

    @property
    def sums(self) -> bool:
        return self.total or self.total_by is not None

    @property
    def forecast_columns(self) -> list[str]:
        return ["mean", *(f"q{level}" for level in self.quantiles)]

    def read(self, path: Path, names: list[str], sheet: str | None, *, every_record: bool = False) -> pd.DataFrame:
        """A table that must hold the columns `names`, and may hold those of --keep and --target."""
        wanted = [*names, *self.keep, *filter(None, [self.target])]
        table = read_cells(
            path, encoding=self.encoding, decimal=self.decimal, sheet=sheet, names=wanted, every_record=every_record
        )
        require_columns(table, names, str(path))
        return table
