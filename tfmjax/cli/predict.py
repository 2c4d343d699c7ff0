"""Fit on one table, and write the mean and quantiles of the target for each row of another.

    tfmjax predict --train=a.csv --target=price --test=b.csv --output=out.csv
    tfmjax predict --train=a.csv --target=price --save=fit --report=report.html
    tfmjax predict --load=fit --test=b.csv --keep=id --quantiles=0.1,0.9

Tables are CSV, TSV (gzipped too), Parquet or workbooks.
"""

import dataclasses
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Literal

import numpy as np
import pandas as pd
from absl.flags import FlagValues

from tfmjax.atomic import replacing
from tfmjax.cleaning.notes import OUTSIDE, describe_set_aside
from tfmjax.cli import flags, outputs
from tfmjax.fit import Fit, TableSettings, Trial, fit_table, load_fit, save_fit
from tfmjax.fit.storage import check_destination
from tfmjax.recipe import RecipeSettings
from tfmjax.tables import read_cells, require_columns
from tfmjax.tables.columns import read_numbers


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
        written = pd.Index([*self.keep, *self.forecast_columns])
        if written.has_duplicates:
            raise ValueError(f"The output would have two columns named {written[written.duplicated()][0]!r}.")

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


def main(argv: Sequence[str]) -> None:
    with flags.exit_on(ValueError, OSError, ModuleNotFoundError):
        job, settings, recipe = _read_flags(argv)
        _check_paths(job, settings)
        fit, test = _load(job, job.load, settings.dayfirst) if job.load else _fit(job, settings, recipe)
        if job.save is not None:
            save_fit(job.save, fit)
        outside = 0
        if test is not None:
            x = fit.encode(test)
            numbers = fit.summarise(x, lambda rows: np.column_stack([rows.mean(), rows.ppf(job.quantiles)]))
            if outside := fit.outside(x).sum():
                _say(f"{outside} of {len(x)} test rows {OUTSIDE}.")
            forecasts = pd.DataFrame(numbers, columns=job.forecast_columns)
            outputs.write_table(pd.concat([test[list(job.keep)].reset_index(drop=True), forecasts], axis=1), job.output)
        if job.report is not None:
            from tfmjax.report import render_report  # Matplotlib is slow to import.

            page = render_report(fit, job.target or "the target", _test_outcomes(job, fit, test), outside)
            with replacing(job.report) as scratch:
                scratch.write_text(page, encoding="utf-8")


def _read_flags(argv: Sequence[str]) -> tuple[Job, TableSettings, RecipeSettings]:
    values = FlagValues()
    flags.define(values, Job)
    flags.define(values, TableSettings, skip=["decimal"])
    flags.define(values, RecipeSettings)
    if positional := flags.parse(values, argv, usage=__doc__):
        raise ValueError(f"predict takes flags only, such as --train={positional[0]}.")
    fitting = [field.name for field in dataclasses.fields(TableSettings) + dataclasses.fields(RecipeSettings)]
    for name in ("groups", "time", "categorical", *fitting):
        if values.load is not None and values[name].present and name not in ("progress", "decimal", "dayfirst"):
            raise ValueError(f"--{name} shapes a fit, so it cannot change one read with --load.")
    return flags.read(values, Job), flags.read(values, TableSettings), flags.read(values, RecipeSettings)


def _check_paths(job: Job, settings: TableSettings) -> None:
    checkpoint = None if settings.checkpoint is None else Path(settings.checkpoint)
    outputs.refuse_overlaps(
        {"output": job.output, "report": job.report, "save": job.save},
        {"train": job.train, "test": job.test, "load": job.load, "checkpoint": checkpoint},
    )
    for path in filter(None, (job.output, job.report)):
        outputs.check_writable(path)
    if job.save is not None:
        check_destination(job.save)
        outputs.check_parent(job.save)


def _fit(job: Job, settings: TableSettings, recipe: RecipeSettings) -> tuple[Fit, pd.DataFrame | None]:
    assert job.train is not None and job.target is not None
    labels = [*job.categorical, *filter(None, [job.groups])]
    train = job.read(job.train, [job.target, *labels, *filter(None, [job.time])], job.sheet)
    if job.target in (*labels, job.time):
        raise ValueError(f"{job.target!r} is the target, so it cannot be --groups, --time or --categorical.")
    identifiers = set(job.keep) - {job.groups, job.time}
    features = train[[name for name in train if name != job.target and name not in identifiers]]
    if features.shape[1] == 0:
        raise ValueError(f"{job.train} has no column to forecast {job.target!r} from.")
    # Read before the fit, so that a mistake in it costs no time.
    test = _read_test(job, list(features))

    y, _ = read_numbers(train[job.target])
    known = np.isfinite(y)
    if not known.all():
        words = train[job.target][~known].dropna().astype(str)
        example = f", such as {words.iloc[0]!r}" if len(words) else ""
        if len(words) >= known.sum():
            raise ValueError(f"The target {job.target!r} must hold numbers, but holds words or nothing{example}.")
        _say(f"Skipped {(~known).sum()} of {len(y)} training rows without a number in {job.target!r}{example}.")
    features = features[known].astype(dict.fromkeys(labels, "category"))
    fit = fit_table(features, y[known], settings, recipe, groups=job.groups, time=job.time)
    _say(f"Fitted on {known.sum()} rows. {_describe_columns(fit)}")
    for note in describe_set_aside(fit.report["set_aside"], np.flatnonzero(known)):
        _say(note)
    return fit, test


def _load(job: Job, folder: Path, dayfirst: bool | None) -> tuple[Fit, pd.DataFrame | None]:
    fit = load_fit(folder)
    if not fit.named_columns:
        raise ValueError(f"The fit in {folder} was made on an array, so it has no column names to match.")
    if dayfirst is not None:
        fit.encoder.settle_dayfirst(dayfirst)
    return fit, _read_test(job, fit.encoder.names_)


def _read_test(job: Job, features: list[str]) -> pd.DataFrame | None:
    if job.test is None:
        return None
    test = job.read(job.test, [*features, *job.keep], job.test_sheet or job.sheet, every_record=True)
    outputs.check_format(job.output, len(test))
    return test


def _test_outcomes(job: Job, fit: Fit, test: pd.DataFrame | None) -> Trial | None:
    """The test rows that have a target, if any do."""
    if test is None or job.target not in test:
        return None
    y, _ = read_numbers(test[job.target], fit.encoder.decimal_)
    known = np.isfinite(y)
    return Trial(fit, fit.encode(test[known]), y[known]) if known.any() else None


def _describe_columns(fit: Fit) -> str:
    """Numbers are counted and the rest named, so that a column read the wrong way stands out."""
    by_kind: dict[str, list[str]] = {}
    for name, kinds in fit.encoder.kinds_.items():
        by_kind.setdefault(" and ".join(kinds) or "unused (empty, or different in every row)", []).append(name)
    parts = [f"{len(by_kind.pop('numbers'))} of numbers"] if "numbers" in by_kind else []
    parts += [f"{kind}: {', '.join(names[:10])}{', ...' * (len(names) > 10)}" for kind, names in by_kind.items()]
    return f"Columns: {'; '.join(parts)}."


def _say(message: str) -> None:
    print(message, file=sys.stderr)
