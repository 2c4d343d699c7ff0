"""From what a user passes to a fit."""

import functools
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from tfmjax.checkpoint import find_checkpoint, load_model
from tfmjax.fit.fitted import Fit, Trial
from tfmjax.fit.schema import Schema
from tfmjax.fit.settings import TableSettings
from tfmjax.inference import TrainingRows
from tfmjax.model import Model
from tfmjax.recipe import RecipeSettings
from tfmjax.recipe.gain import Gain
from tfmjax.tables import TableEncoder, frames


def fit_table(
    table: Any,
    y: Any,
    settings: TableSettings,
    recipe: RecipeSettings,
    *,
    sample_weight: Any = None,
    groups: Any = None,
    time: Any = None,
    exposure: Any = None,
) -> Fit:
    """Checks and encodes the inputs, and fits. The last three each hold a value for each row, or name a column."""
    frame = frames.as_frame(table)
    per_row = {"y": read_target(y, len(frame), settings)}
    schema = dict[str, Any](named_columns=frames.has_column_names(table))
    per_row["weight"] = read_weights(sample_weight, len(frame))
    if groups is not None:
        per_row["groups"] = frames.as_groups(frames.column_or_values(frame, groups), len(frame))
        schema["groups"] = groups if isinstance(groups, str) else _column_of(frame, per_row["groups"])
    if time is not None:
        per_row["time"] = frames.as_times(frames.column_or_values(frame, time), len(frame), settings.dayfirst)
    counted = per_row["weight"] > 0
    if exposure is not None:
        name = exposure if isinstance(exposure, str) else _free_name(frame, "exposure")
        schema |= {"exposure": name, "exposure_added": name not in frame}
        frame = frame.assign(
            **{name: frames.as_exposure(frames.column_or_values(frame, exposure), len(frame), settings.decimal)}
        )
        counted &= exposed(frame[name].to_numpy(), per_row["y"])
    if not counted.all():
        frame, per_row = frame[counted], {name: values[counted] for name, values in per_row.items()}

    def encoded(text_model: str | None) -> dict[str, Any]:
        encoder = TableEncoder(dayfirst=settings.dayfirst, decimal=settings.decimal, text_model=text_model)
        encoder.fit(frame, per_row["y"])
        rows = TrainingRows(encoder.transform(frame), encoder.categorical_, **per_row)
        given = {"settings": settings, "recipe": recipe, "schema": Schema(encoder, **schema)}
        return given | {"model": _model(settings.checkpoint), "rows": rows}

    plain = encoded(None)
    if settings.text_model is None:
        return Fit.learn(plain, np.flatnonzero(counted))
    embedded = encoded(settings.text_model)
    report = _compare_text_model(plain, embedded)
    return Fit.learn((embedded if report["kept"] else plain) | {"text_report": report}, np.flatnonzero(counted))


def read_weights(sample_weight: Any, rows: int) -> np.ndarray:
    return np.ones(rows) if sample_weight is None else frames.as_weights(sample_weight, rows)


def exposed(exposure: np.ndarray, y: np.ndarray) -> np.ndarray:
    """The rows that have any exposure. The others tell nothing."""
    for bad, fault in ((y < 0, "are negative"), ((exposure == 0) & (y != 0), "are not zero where the exposure is")):
        if bad.any():
            raise ValueError(
                f"With an exposure, y must hold counts or amounts, but {bad.sum()} of its values {fault}. "
                f"The first is {y[bad][0]:g}, at position {bad.argmax()}."
            )
    if not exposure.any():
        raise ValueError("exposure is zero for all rows; at least one must be above zero.")
    return exposure > 0


def _free_name(frame: pd.DataFrame, name: str) -> str:
    return _free_name(frame, f"{name}_") if name in frame else name


def _column_of(frame: pd.DataFrame, groups: np.ndarray) -> str | None:
    """A column that parts the rows into just these groups."""
    return next((name for name in frame if np.array_equal(frames.as_groups(frame[name], len(frame)), groups)), None)


def read_target(target: Any, rows: int, settings: TableSettings) -> np.ndarray:
    y, limits = frames.as_target(target, rows), settings.limits
    outside = np.flatnonzero((y < limits[0]) | (y > limits[1]))
    if len(outside):
        raise ValueError(
            f"{len(outside)} of the targets lie outside bounds={limits}. "
            f"The first is {y[outside[0]]:g}, at position {outside[0]}."
        )
    return y


def _compare_text_model(plain: dict[str, Any], embedded: dict[str, Any]) -> dict[str, Any]:
    """Scores the bare model without and with the embeddings, on the same held-out rows."""
    if plain["rows"].x.shape == embedded["rows"].x.shape:
        return {"kept": False, "reason": "no column holds text or many-valued categories"}
    trials = [Trial.of(fields, bare=True, split_by=plain["rows"]) for fields in (plain, embedded)]
    if trials[0] is None or trials[1] is None:
        return {"kept": False, "reason": "too few rows to hold any out"}
    without, with_model = trials[0].scores(), trials[1].scores()
    gain = Gain.between(without, with_model)
    means = {"crps_without": float(without.mean()), "crps_with": float(with_model.mean())}
    return means | gain.report(gain.brake(plain["recipe"].min_significance))


def _model(checkpoint: Path | str | None) -> Model:
    folder = find_checkpoint(checkpoint)
    return _loaded_model(folder, (folder / "config" / "metadata").stat().st_mtime_ns)


@functools.lru_cache(maxsize=2)
def _loaded_model(folder: Path, written_at: int) -> Model:
    """Reading weights can take longer than a small fit, and no fit changes them."""
    return load_model(folder)
