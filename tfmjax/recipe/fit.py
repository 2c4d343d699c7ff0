"""The recipe, start to finish: hold out, fine-tune, correct, then read all rows."""

from typing import Any

import numpy as np
from tqdm import tqdm

from tfmjax.inference import TrainingRows
from tfmjax.inference.support import Support
from tfmjax.model import Model
from tfmjax.recipe.corrections import choose_corrections
from tfmjax.recipe.forecaster import Forecaster
from tfmjax.recipe.rehearsal import rehearse
from tfmjax.recipe.settings import RecipeSettings
from tfmjax.recipe.split import LEAST_ROWS, held_out_folds
from tfmjax.scores import crps

_STEPS = ("held_out", "finetune", "recentre", "spread", "recalibrate")


def _skipped(rows: TrainingRows, reason: str) -> dict[str, Any]:
    return {"rows": len(rows)} | {step: {"kept": False, "skipped": reason} for step in _STEPS}


def fit_forecaster(
    model: Model,
    x: np.ndarray,
    categorical: np.ndarray,
    y: np.ndarray,
    *,
    settings: RecipeSettings,
    sample_weight: np.ndarray | None = None,
    groups: np.ndarray | None = None,
    time: np.ndarray | None = None,
    progress: bool = False,
) -> Forecaster:
    """`x` has NaN for gaps and codes for categories. Rows of zero weight are left out."""
    weight = np.ones(len(y)) if sample_weight is None else np.asarray(sample_weight, float)
    counted = np.flatnonzero(weight > 0)
    rows = TrainingRows(np.asarray(x, float), np.asarray(categorical, bool), np.asarray(y, float), weight).take(counted)
    groups, time = (None if labels is None else labels[counted] for labels in (groups, time))
    seed, views = int(settings.random_state), int(settings.views)
    if not settings.recipe:
        return Forecaster(model, rows, _skipped(rows, "recipe=False"), seed=seed)
    if rows.y.min() == rows.y.max():
        return Forecaster(model, rows, _skipped(rows, "the target is constant"))
    folds = held_out_folds(rows.x, groups, time, settings)
    if not folds:
        reason = f"too few rows: holding some out takes {LEAST_ROWS}, in several groups, times or distinct rows"
        return Forecaster(model, rows, _skipped(rows, reason), views, seed)

    with tqdm(desc="Fitting", total=len(folds) + 1, unit="solve", delay=2, leave=False, disable=not progress) as bar:
        held, head, finetuning = rehearse(model, rows, folds, settings, bar.update)
        corrections, steps = choose_corrections(held, Support.of(rows).atoms, settings)
        split = "time" if time is not None else "groups" if groups is not None else "rows"
        covered = (held.quantiles[:, 49] <= held.y) & (held.y <= held.quantiles[:, 949])
        before = {"crps": float(np.mean(crps(held.quantiles, held.y))), "coverage_90": float(covered.mean())}
        slices = {"by": split, "folds": len(folds), "rows": len(held.y)} | before
        report = {"rows": len(rows), "held_out": slices, "finetune": finetuning} | steps
        return Forecaster(model, rows, report, views, seed, head, corrections, corrects_twins=split != "rows")
