"""From a frame and a target to forecasts."""

import dataclasses
import functools
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from tfmjax.checkpoint import find_checkpoint, load_model
from tfmjax.distribution import QuantileDistribution
from tfmjax.fitting.rows import Rows, Trial
from tfmjax.fitting.settings import TableSettings
from tfmjax.model import Model
from tfmjax.recipe import Forecaster, RecipeSettings
from tfmjax.recipe.gain import Gain
from tfmjax.tables import TableEncoder, frames

_BLOCK = 3200
_MOST_TRIAL_ROWS = 2000


@dataclasses.dataclass
class TableFit:
    """A forecaster with the encoder that feeds it. `labels` holds the rows' groups and time, if given."""

    settings: TableSettings
    recipe: RecipeSettings
    encoder: TableEncoder
    forecaster: Forecaster
    labels: dict[str, np.ndarray]
    named_columns: bool
    text_report: dict[str, Any] | None = None

    @property
    def rows(self) -> Rows:
        rows = self.forecaster.rows
        return Rows(rows.x, rows.categorical, rows.y, rows.weight, **self.labels)

    @property
    def report(self) -> dict[str, Any]:
        """The recipe's report, with how each column was read and whether the text model was kept."""
        text = {} if self.text_report is None else {"text_model": self.text_report}
        return {**self.forecaster.report, "columns": self.encoder.kinds_, **text}

    def encode(self, table: Any) -> np.ndarray:
        """Columns are matched by name where both tables have names, and otherwise by position."""
        frame, names = frames.as_frame(table), self.encoder.names_
        if not (self.named_columns and frames.has_column_names(table)):
            if frame.shape[1] != len(names):
                raise ValueError(
                    f"X has {frame.shape[1]} features, but TFMRegressor is expecting {len(names)} features as input."
                )
            frame = frame.set_axis(names, axis=1)
        return self.encoder.transform(frame)

    def distribution(self, x: np.ndarray, forecaster: Forecaster | None = None) -> QuantileDistribution:
        """The forecasts for encoded rows."""
        return QuantileDistribution((forecaster or self.forecaster).quantiles(x), bounds=self.settings.limits)

    def summarise(self, table: Any, summary: Callable[[QuantileDistribution], np.ndarray]) -> np.ndarray:
        """`summary` of each row's forecast, made in blocks so that the rows' 999 quantiles never exist at once."""
        x = self.encode(table)
        first = summary(self.distribution(x[:_BLOCK]))
        result = np.empty((len(x), *first.shape[1:]))
        result[:_BLOCK] = first
        for start in range(_BLOCK, len(x), _BLOCK):
            result[start : start + _BLOCK] = summary(self.distribution(x[start : start + _BLOCK]))
        return result

    def trial(self, recipe: RecipeSettings) -> Trial | None:
        """A second fit that leaves some training rows out, or None if there are too few for that."""
        split = self.rows.split(recipe.random_state)
        return _trial(_model(self.settings.checkpoint), self.rows, split, recipe, self.settings.progress)

    def importances(self, trial: Trial) -> np.ndarray:
        return trial.importances(self.encoder.sources_, self.encoder.names_, self.recipe.random_state)

    @functools.cached_property
    def held_out_importances(self) -> np.ndarray | None:
        trial = self.trial(dataclasses.replace(self.recipe, recipe=False))
        return None if trial is None else self.importances(trial)


def fit_table(
    table: Any,
    y: Any,
    settings: TableSettings,
    recipe: RecipeSettings,
    *,
    sample_weight: Any = None,
    groups: Any = None,
    time: Any = None,
) -> TableFit:
    """Checks and encodes the inputs, and fits. `groups` and `time` hold a value for each row, or name a column."""
    frame = frames.as_frame(table)
    y = frames.as_target(y, len(frame))
    _check_bounds(y, settings.limits)
    labels = {}
    if groups is not None:
        labels["groups"] = frames.as_groups(_column_or_values(frame, groups), len(frame))
    if time is not None:
        labels["time"] = frames.as_times(_column_or_values(frame, time), len(frame), settings.dayfirst)
    weights = None if sample_weight is None else frames.as_weights(sample_weight, len(frame))
    if weights is not None and not (counted := weights > 0).all():
        frame, y, weights = frame[counted], y[counted], weights[counted]
        labels = {name: values[counted] for name, values in labels.items()}
    model = _model(settings.checkpoint)

    encoder = TableEncoder(dayfirst=settings.dayfirst).fit(frame)
    rows = Rows(encoder.transform(frame), encoder.categorical_, y, weights, **labels)
    text_report = None
    if settings.text_model is not None:
        embedder = TableEncoder(dayfirst=settings.dayfirst, text_model=settings.text_model).fit(frame)
        embedded = dataclasses.replace(rows, x=embedder.transform(frame), categorical=embedder.categorical_)
        text_report = _judge_text_model(model, (rows, embedded), recipe)
        if text_report["kept"]:
            encoder, rows = embedder, embedded
    forecaster = rows.fit(model, recipe, settings.progress)
    return TableFit(settings, recipe, encoder, forecaster, labels, frames.has_column_names(table), text_report)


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


def _trial(
    model: Model, rows: Rows, split: tuple[np.ndarray, np.ndarray], recipe: RecipeSettings, progress: bool = False
) -> Trial | None:
    train, held = split
    if len(held) == 0:
        return None
    trial = Trial(rows.take(train).fit(model, recipe, progress), rows.x[held], rows.y[held])
    return trial.sample(_MOST_TRIAL_ROWS, recipe.random_state)


def _judge_text_model(model: Model, candidates: Sequence[Rows], recipe: RecipeSettings) -> dict[str, Any]:
    """Scores the bare model without and with the embeddings, on the same held-out rows."""
    if candidates[0].x.shape == candidates[1].x.shape:
        return {"kept": False, "reason": "no column holds text or many-valued categories"}
    split, bare = candidates[0].split(recipe.random_state), dataclasses.replace(recipe, recipe=False)
    trials = [_trial(model, rows, split, bare) for rows in candidates]
    if trials[0] is None or trials[1] is None:
        return {"kept": False, "reason": "too few rows to hold any out"}
    without, with_model = trials[0].scores(), trials[1].scores()
    gain = Gain.between(without, with_model)
    means = {"crps_without": float(without.mean()), "crps_with": float(with_model.mean())}
    return means | gain.report(gain.brake(recipe.min_significance))


def _model(checkpoint: Path | str | None) -> Model:
    folder = find_checkpoint(checkpoint)
    return _loaded_model(folder, (folder / "config" / "metadata").stat().st_mtime_ns)


@functools.lru_cache(maxsize=2)
def _loaded_model(folder: Path, written_at: int) -> Model:
    """Reading weights can take longer than a small fit, and no fit changes them."""
    return load_model(folder)
