"""The fit, repeated on each fold: it fine-tunes the head, and forecasts rows that it never saw."""

from collections.abc import Iterable
from typing import Any, NamedTuple

import jax
import numpy as np

from tfmjax.inference import TrainingRows, fit_ensemble, shapes
from tfmjax.model import Model
from tfmjax.model.head import Head
from tfmjax.recipe.corrections import OFF, HeldOut
from tfmjax.recipe.finetune import CHECKS, STOPPING_ROWS, finetune
from tfmjax.recipe.gain import Gain
from tfmjax.recipe.recentre import NeighbourIndex
from tfmjax.recipe.settings import RecipeSettings
from tfmjax.recipe.split import Fold


class CrossValidation(NamedTuple):
    held_out: HeldOut
    head: Head | None
    finetune_report: dict[str, Any]


def cross_validate(
    model: Model, rows: TrainingRows, folds: Iterable[Fold], settings: RecipeSettings
) -> CrossValidation:
    """Half of the first slice stops fine-tuning early. If those rows keep a state, the later steps do without them."""
    parts, best, kept_head, report = [], 0, None, dict[str, Any](OFF)
    whole = len(rows) <= shapes.EXACT_ROWS
    if settings.finetune_steps and not whole:
        report["skipped"] = "the table is shared among local experts, which one head would not suit alike"
    for number, (train, held) in enumerate(folds):
        training = rows.take(train)
        ensemble, head = fit_ensemble(model, training, seed=settings.random_state, room=len(rows)), None
        if settings.finetune_steps and whole and ensemble.experts and (number == 0 or best):
            stopping = np.random.default_rng(settings.random_state).permutation(held)[
                : min(len(held) // 2, STOPPING_ROWS)
            ]
            portions = (ensemble.rows.x, ensemble.rows.y), (ensemble.screened(rows.x[stopping]), rows.y[stopping])
            heads, scores = finetune(ensemble.experts[0], *portions, settings)
            if number == 0:
                best = int(np.nan_to_num(scores.mean(axis=1), nan=np.inf).argmin())
                gain = Gain.between(scores[0], scores[best])
                brake = gain.brake(settings.min_significance)
                tried = {"best_step": best * settings.finetune_steps // CHECKS, "judges": len(stopping)}
                report = tried | gain.report(brake)
                best = 0 if brake else best
                kept_head, held = (heads[best], np.setdiff1d(held, stopping)) if best else (None, held)
            head = heads[best]
        quantiles = ensemble.predict(rows.x[held], head).quantiles
        parts.append(HeldOut(quantiles, rows.y[held], NeighbourIndex(training).nearest(rows.x[held])))
        del ensemble  # Its experts would otherwise stay in memory beside the next fold's.
    return CrossValidation(jax.tree.map(lambda *fields: np.concatenate(fields), *parts), kept_head, report)
