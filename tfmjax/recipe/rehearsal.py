"""A rehearsal of the fit on each fold: it fine-tunes the head, and forecasts rows that it never saw."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import numpy as np

from tfmjax.inference import TrainingRows, fit_predictor, shapes
from tfmjax.model import Model
from tfmjax.model.head import Head
from tfmjax.recipe.corrections import OFF, HeldOut
from tfmjax.recipe.gain import Gain
from tfmjax.recipe.recentre import NeighbourIndex
from tfmjax.recipe.settings import RecipeSettings
from tfmjax.recipe.split import Fold


class Rehearsal(NamedTuple):
    held_out: HeldOut
    head: Head | None
    finetune_report: dict[str, Any]


def rehearse(
    model: Model,
    rows: TrainingRows,
    folds: list[Fold],
    settings: RecipeSettings,
    tick: Callable[[], object] = lambda: None,
) -> Rehearsal:
    """Half of the first slice judges fine-tuning. If they keep a state, they take no part in the later steps."""
    from tfmjax.recipe.finetune import CHECKS, JUDGES, finetune

    parts, best, kept_head, report = [], 0, None, dict[str, Any](OFF)
    whole = len(rows) <= shapes.EXACT_ROWS
    if settings.finetune_steps and not whole:
        report["skipped"] = "the table is read in regions, which one head would not suit alike"
    for number, (train, held) in enumerate(folds):
        training = rows.take(train)
        predictor, head = fit_predictor(model, training, seed=settings.random_state, room=len(rows)), None
        if settings.finetune_steps and whole and predictor.views and (number == 0 or best):
            judges = np.random.default_rng(settings.random_state).permutation(held)[: min(len(held) // 2, JUDGES)]
            portions = (predictor.rows.x, predictor.rows.y), (predictor.screened(rows.x[judges]), rows.y[judges])
            heads, scores = finetune(predictor.contexts[0], *portions, settings)
            if number == 0:
                best = int(np.nan_to_num(scores.mean(axis=1), nan=np.inf).argmin())
                gain = Gain.between(scores[0], scores[best])
                brake = gain.brake(settings.min_significance)
                tried = {"best_step": best * settings.finetune_steps // CHECKS, "judges": len(judges)}
                report = tried | gain.report(brake)
                best = 0 if brake else best
                kept_head, held = (heads[best], np.setdiff1d(held, judges)) if best else (None, held)
            head = heads[best]
        quantiles = predictor.predict(rows.x[held], head).quantiles
        parts.append(HeldOut(quantiles, rows.y[held], NeighbourIndex(training).nearest(rows.x[held])))
        del predictor  # Its regions would otherwise stay in memory beside the next fold's.
        tick()
    return Rehearsal(jax.tree.map(lambda *fields: np.concatenate(fields), *parts), kept_head, report)
