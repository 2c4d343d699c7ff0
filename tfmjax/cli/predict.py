"""Fit on one table, and write the mean and quantiles of the target for each row of another.

    tfmjax predict --train=a.csv --target=price --test=b.csv --output=out.csv
    tfmjax predict --train=a.csv --target=price --save=fit --report=report.html
    tfmjax predict --load=fit --test=b.csv --keep=id --quantiles=0.1,0.9
    tfmjax predict --train=a.csv --target=sales --time=day --test=b.csv --total_by=week

Tables are CSV, TSV (gzipped too), Parquet or workbooks.
"""

import dataclasses
import sys
from collections.abc import Callable, Sequence
from pathlib import Path

import numpy as np
import pandas as pd
from absl.flags import FlagValues

from tfmjax.atomic import replacing
from tfmjax.cleaning.notes import OUTSIDE, describe_set_aside
from tfmjax.cli import flags, outputs
from tfmjax.cli.predict_job import Job
from tfmjax.distil.student import KIND, Student
from tfmjax.distribution import QuantileDistribution
from tfmjax.fit import Fit, TableSettings, Trial, fit_table, joint, save_fit, structure
from tfmjax.fit.forecaster import Forecaster
from tfmjax.fit.storage import check_destination, fit_from_tree, read_folder
from tfmjax.recipe import RecipeSettings
from tfmjax.tables.columns import read_numbers


def main(argv: Sequence[str]) -> None:
    with flags.exit_on(ValueError, OSError, ModuleNotFoundError):
        job, settings, recipe = _read_flags(argv)
        _check_paths(job, settings)
        fit, test = _load(job, job.load, settings.dayfirst) if job.load else _fit(job, settings, recipe)
        forecaster = _distil(fit) if job.distil and isinstance(fit, Fit) else fit
        if job.save is not None:
            save_fit(job.save, forecaster) if isinstance(forecaster, Fit) else forecaster.save(job.save)
        outside = 0
        if test is not None:
            x = forecaster.schema.encode(test)
            table = _totals(job, fit, test, x) if job.sums and isinstance(fit, Fit) else _rows(job, forecaster, test, x)
            if outside := forecaster.outside(x).sum():
                _say(f"{outside} of {len(x)} test rows {OUTSIDE}.")
            outputs.write_table(table, job.output)
        if job.report is not None and isinstance(fit, Fit):
            from tfmjax.report import render_report  # Matplotlib is slow to import.

            page = render_report(fit, job.target or "the target", _test_outcomes(job, fit, test), outside)
            with replacing(job.report) as scratch:
                scratch.write_text(page, encoding="utf-8")


def _numbers(job: Job, forecast: QuantileDistribution) -> np.ndarray:
    return np.column_stack([forecast.mean(), forecast.ppf(job.quantiles)])


def _rows(job: Job, forecaster: Forecaster, test: pd.DataFrame, x: np.ndarray) -> pd.DataFrame:
    forecasts = pd.DataFrame(forecaster.summarise(x, lambda rows: _numbers(job, rows)), columns=job.forecast_columns)
    return pd.concat([test[list(job.keep)].reset_index(drop=True), forecasts], axis=1)


def _totals(job: Job, fit: Fit, test: pd.DataFrame, x: np.ndarray) -> pd.DataFrame:
    """Labels are copied as written, so they come in the order of their first rows."""
    by = None if job.total_by is None else pd.factorize(test[job.total_by], use_na_sentinel=False)
    totals = joint.totals(fit, joint.Rows(x, *structure.read(fit, test, x, None, None)), by)
    labels = pd.DataFrame({} if by is None else {job.total_by: by[1]})
    return pd.concat([labels, pd.DataFrame(_numbers(job, totals), columns=job.forecast_columns)], axis=1)


def _distil(fit: Fit) -> Student:
    from tfmjax.distil.training import distil

    student = distil(fit)
    _say(
        "Distilled: on {held_out_rows} held-out rows, CRPS is {crps_ratio:.3f} of the full model's.".format(
            **student.report
        )
    )
    return student


def _read_flags(argv: Sequence[str]) -> tuple[Job, TableSettings, RecipeSettings]:
    values = FlagValues()
    flags.define(values, Job)
    flags.define(values, TableSettings, skip=["decimal"])
    flags.define(values, RecipeSettings)
    if positional := flags.parse(values, argv, usage=__doc__):
        raise ValueError(f"predict takes flags only, such as --train={positional[0]}.")
    fitting = [field.name for field in dataclasses.fields(TableSettings) + dataclasses.fields(RecipeSettings)]
    for name in ("groups", "time", "exposure", "categorical", *fitting):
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
    train = job.read(job.train, [job.target, *labels, *filter(None, [job.time, job.exposure])], job.sheet)
    if job.target in (*labels, job.time, job.exposure):
        raise ValueError(
            f"{job.target!r} is the target, so it cannot be --groups, --time, --exposure or --categorical."
        )
    identifiers = set(job.keep) - {job.groups, job.time, job.exposure}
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
    fit = fit_table(features, y[known], settings, recipe, groups=job.groups, time=job.time, exposure=job.exposure)
    _say(f"Fitted on {known.sum()} rows. {_describe_columns(fit)}")
    for note in describe_set_aside(fit.report["set_aside"], np.flatnonzero(known)):
        _say(note)
    return fit, test


def _load(job: Job, folder: Path, dayfirst: bool | None) -> tuple[Fit | Student, pd.DataFrame | None]:
    readers: dict[str, Callable[..., Fit | Student]] = {"TFMRegressor": fit_from_tree, KIND: Student.from_tree}
    fit = read_folder(folder, readers)
    if isinstance(fit, Student) and (job.sums or job.report):
        raise ValueError(f"{folder} holds a distilled student. Totals and --report need the full fit.")
    if not fit.schema.named_columns:
        raise ValueError(f"The fit in {folder} was made on an array, so it has no column names to match.")
    if dayfirst is not None:
        fit.schema.encoder.settle_dayfirst(dayfirst)
    if fit.schema.exposure_added:
        # The fit was given its exposure as values. A file can only hold it as a column.
        fit = dataclasses.replace(fit, schema=dataclasses.replace(fit.schema, exposure_added=False))
    return fit, _read_test(job, fit.schema.names)


def _read_test(job: Job, features: list[str]) -> pd.DataFrame | None:
    if job.test is None:
        return None
    test = job.read(
        job.test, [*features, *job.keep, *filter(None, [job.total_by])], job.test_sheet or job.sheet, every_record=True
    )
    outputs.check_format(job.output, len(test))
    return test


def _test_outcomes(job: Job, fit: Fit, test: pd.DataFrame | None) -> Trial | None:
    """The test rows that have a target, if any do."""
    if test is None or job.target not in test:
        return None
    y, _ = read_numbers(test[job.target], fit.schema.encoder.decimal_)
    known = np.isfinite(y)
    return Trial(fit, fit.schema.encode(test[known]), y[known]) if known.any() else None


def _describe_columns(fit: Fit) -> str:
    """Numbers are counted and the rest named, so that a column read the wrong way stands out."""
    by_kind: dict[str, list[str]] = {}
    for name, kinds in fit.schema.encoder.kinds_.items():
        by_kind.setdefault(" and ".join(kinds) or "unused (empty, or different in every row)", []).append(name)
    parts = [f"{len(by_kind.pop('numbers'))} of numbers"] if "numbers" in by_kind else []
    parts += [f"{kind}: {', '.join(names[:10])}{', ...' * (len(names) > 10)}" for kind, names in by_kind.items()]
    return f"Columns: {'; '.join(parts)}."


def _say(message: str) -> None:
    print(message, file=sys.stderr)
