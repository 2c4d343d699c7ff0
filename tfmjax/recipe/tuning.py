"""The recipe, start to finish: hold out, fine-tune, correct."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from tfmjax.inference import Ensemble, TrainingRows
from tfmjax.inference.support import Support
from tfmjax.model import Model
from tfmjax.model.head import Head
from tfmjax.progress import progress_bar
from tfmjax.recipe.corrections import Corrections, choose_corrections
from tfmjax.recipe.cross_validation import cross_validate
from tfmjax.recipe.recentre import Neighbours
from tfmjax.recipe.settings import RecipeSettings
from tfmjax.recipe.split import LEAST_ROWS, held_out_folds
from tfmjax.scores import crps

_STEPS = ("held_out", "finetune", "recentre", "spread", "recalibrate")


class Tuning(NamedTuple):
    """What the recipe kept. `corrects_duplicates` is false where no held-out row could have any in training."""

    report: dict[str, Any]
    members: int = 1
    head: Head | None = None
    corrections: Corrections = Corrections()
    corrects_duplicates: bool = False

    def quantiles(self, ensemble: Ensemble, x: np.ndarray, nearest: Callable[[np.ndarray], Neighbours]) -> np.ndarray:
        quantiles, has_duplicates, bounds = ensemble.predict(x, self.head)
        bare = has_duplicates & (not self.corrects_duplicates)
        if self.head is not None and bare.any():
            quantiles[bare] = ensemble.predict(x[bare]).quantiles
        if self.corrections.active and not bare.all():
            neighbours = nearest(x[~bare]) if self.corrections.recentring.pull else None
            corrected = self.corrections.apply(quantiles[~bare], ensemble.support.atoms, neighbours)
            quantiles[~bare] = ensemble.settle(corrected, bounds[~bare])
        return quantiles


def tune(model: Model, rows: TrainingRows, settings: RecipeSettings, *, progress: bool = False) -> Tuning:
    def skipped(reason: str, members: int = 1) -> Tuning:
        return Tuning({"rows": len(rows)} | {step: {"kept": False, "skipped": reason} for step in _STEPS}, members)

    if not settings.recipe:
        return skipped("recipe=False")
    if rows.y.min() == rows.y.max():
        return skipped("the target is constant")
    members, folds = int(settings.views), held_out_folds(rows.x, rows.groups, rows.time, settings)
    if not folds:
        return skipped(
            f"too few rows: holding some out takes {LEAST_ROWS}, in several groups, times or distinct rows", members
        )

    shown = progress_bar(folds, show=progress, desc="Fitting", unit="fold", delay=2, leave=False)
    held, head, finetuning = cross_validate(model, rows, shown, settings)
    corrections, steps = choose_corrections(held, Support.of(rows).atoms, settings)
    split = "time" if rows.time is not None else "groups" if rows.groups is not None else "rows"
    covered = (held.quantiles[:, 49] <= held.y) & (held.y <= held.quantiles[:, 949])
    before = {"crps": float(np.mean(crps(held.quantiles, held.y))), "coverage_90": float(covered.mean())}
    slices = {"by": split, "folds": len(folds), "rows": len(held.y)} | before
    report = {"rows": len(rows), "held_out": slices, "finetune": finetuning} | steps
    return Tuning(report, members, head, corrections, corrects_duplicates=split != "rows")
