"""The fit, repeated on each fold, and what its forecasts of the held-out rows teach."""

from typing import Any, NamedTuple

import jax
import numpy as np

from tfmjax.inference import Ensemble, TrainingRows
from tfmjax.inference.support import Support
from tfmjax.model.head import Head
from tfmjax.recipe.corrections import OFF, Corrections, HeldOut, choose_corrections
from tfmjax.recipe.finetune import Examples, finetune, objective, usual_scores
from tfmjax.recipe.recentre import NeighbourIndex
from tfmjax.recipe.settings import RecipeSettings


class FoldFit(NamedTuple):
    ensemble: Ensemble | None  # Local experts take too much memory to be kept for each fold.
    positions: np.ndarray  # of the held-out rows
    held_out: HeldOut

    @classmethod
    def of(cls, ensemble: Ensemble, rows: TrainingRows, train: np.ndarray, held: np.ndarray) -> "FoldFit":
        x, kept = rows.x[held], ensemble if ensemble.sparse_gp is None else None
        return cls(
            kept,
            held,
            HeldOut(ensemble.predict(x).quantiles, rows.y[held], NeighbourIndex(rows.take(train)).nearest(x)),
        )


class Lessons(NamedTuple):
    folds: list[FoldFit]  # without any rows that the head was fine-tuned on
    head: Head | None
    corrections: Corrections
    report: dict[str, Any]


def pooled(folds: list[FoldFit]) -> HeldOut:
    return jax.tree.map(lambda *fields: np.concatenate(fields), *(fold.held_out for fold in folds))


def _finetuned(
    rows: TrainingRows, folds: list[FoldFit], settings: RecipeSettings
) -> tuple[list[FoldFit], Head | None, dict[str, Any]]:
    """The head trains on every other held-out row, and the rest judge it."""
    units = usual_scores(*pooled(folds)[:2])
    fitted = [(fold.ensemble, fold) for fold in folds if fold.ensemble and fold.ensemble.experts]
    parts = [
        Examples.of(each.experts[0], each.features(rows.x[fold.positions[::2]]), fold.held_out.y[::2], units)
        for each, fold in fitted
    ]

    def judges(head: Head | None) -> list[FoldFit]:
        def of_fold(ensemble: Ensemble, fold: FoldFit) -> FoldFit:
            held, positions = jax.tree.map(lambda field: field[1::2], (fold.held_out, fold.positions))
            tuned = held.quantiles if head is None else ensemble.predict(rows.x[positions], head).quantiles
            return FoldFit(ensemble, positions, held._replace(quantiles=tuned))

        return [of_fold(*each) for each in fitted]

    examples = jax.tree.map(lambda *fields: np.concatenate(fields), *parts)
    head, report = finetune(
        fitted[0][0].experts[0].model.head, examples, lambda head: objective(*pooled(judges(head))[:2], units), settings
    )
    return folds if head is None else judges(head), head, report


def learn(rows: TrainingRows, folds: list[FoldFit], settings: RecipeSettings) -> Lessons:
    """The corrections come first, since they are quick. Where they find nothing amiss, fine-tuning would not pay."""
    atoms = Support.of(rows).atoms
    corrections, report = choose_corrections(pooled(folds), atoms, settings)
    head, finetuning = None, dict(OFF)
    if settings.finetune_steps:
        if not any(fold.ensemble and fold.ensemble.experts for fold in folds):
            finetuning["skipped"] = "the table is shared among local experts, which one head would not suit alike"
        elif settings.min_significance and not corrections.active:
            finetuning["skipped"] = "the held-out forecasts needed no correction"
        else:
            folds, head, finetuning = _finetuned(rows, folds, settings)
    if head is not None:
        corrections, report = choose_corrections(pooled(folds), atoms, settings)
    return Lessons(folds, head, corrections, {"finetune": finetuning} | report)
