"""From what a user passes to a fit."""

import functools
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from tfmjax.checkpoint import find_checkpoint, load_model
from tfmjax.fit.fitted import Fit, Trial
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
) -> Fit:
    """Checks and encodes the inputs, and fits. `groups` and `time` hold a value for each row, or name a column."""
    frame = frames.as_frame(table)
    y = frames.as_target(y, len(frame))
    _check_bounds(y, settings.limits)
    weight = np.ones(len(y)) if sample_weight is None else frames.as_weights(sample_weight, len(frame))
    per_row = {"y": y, "weight": weight}
    if groups is not None:
        per_row["groups"] = frames.as_groups(_column_or_values(frame, groups), len(frame))
    if time is not None:
        per_row["time"] = frames.as_times(_column_or_values(frame, time), len(frame), settings.dayfirst)
    if not (counted := weight > 0).all():
        frame, per_row = frame[counted], {name: values[counted] for name, values in per_row.items()}

    def encoded(text_model: str | None) -> dict[str, Any]:
        encoder = TableEncoder(dayfirst=settings.dayfirst, decimal=settings.decimal, text_model=text_model)
        encoder.fit(frame, per_row["y"])
        rows = TrainingRows(encoder.transform(frame), encoder.categorical_, **per_row)
        given = {"settings": settings, "recipe": recipe, "named_columns": frames.has_column_names(table)}
        return given | {"model": _model(settings.checkpoint), "encoder": encoder, "rows": rows}

    plain = encoded(None)
    if settings.text_model is None:
        return Fit.condition(plain, np.flatnonzero(counted))
    embedded = encoded(settings.text_model)
    report = _compare_text_model(plain, embedded)
    return Fit.condition((embedded if report["kept"] else plain) | {"text_report": report}, np.flatnonzero(counted))


def _column_or_values(frame: pd.DataFrame, values: Any) -> Any:
    if not isinstance(values, str):
        return values
    frames.require_columns(frame, [values])
    return frame[values]


def _check_bounds(y: np.ndarray, limits: tuple[float, float]) -> None:
    outside = np.flatnonzero((y < limits[0]) | (y > limits[1]))
    if len(outside):
        raise ValueError(
            f"{len(outside)} of the targets lie outside bounds={limits}. "
            f"The first is {y[outside[0]]:g}, at position {outside[0]}."
        )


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
