"""The fit, repeated on each fold: it fine-tunes the head, and forecasts rows that it never saw."""

import itertools
from collections.abc import Iterable, Iterator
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

_PROMISING = 0.5  # Fine-tuning goes on only while it has this share of the evidence that it would need.


class CrossValidation(NamedTuple):
    held_out: HeldOut
    head: Head | None
    finetune_report: dict[str, Any]


def _stop_early(
    checks: Iterator[tuple[Head, np.ndarray]], settings: RecipeSettings
) -> tuple[int, Head | None, dict[str, Any]]:
    """The best check and its head, or zero and None if it gains too little; and the report."""
    (_, before), best, head, gain = next(checks), 0, None, Gain(0.0, 0.0)
    for check, (tried, scores) in enumerate(checks, start=1):
        if (found := Gain.between(before, scores)).share > gain.share:
            best, head, gain = check, tried, found
        if gain.significance < _PROMISING * settings.min_significance:
            break
    brake = gain.brake(settings.min_significance)
    report = {"best_step": best * settings.finetune_steps // CHECKS, "judges": len(before)} | gain.report(brake)
    return (0, None, report) if brake else (best, head, report)


def cross_validate(
    model: Model, rows: TrainingRows, folds: Iterable[Fold], settings: RecipeSettings
) -> CrossValidation:
    """Half of the first slice stops fine-tuning early. If those rows keep a state, the later steps do without them."""
    parts, best, kept_head, report = [], 0, None, dict[str, Any](OFF)
    whole, members, seed = len(rows) <= shapes.EXACT_ROWS, int(settings.views), int(settings.random_state)
    if settings.finetune_steps and not whole:
        report["skipped"] = "the table is shared among local experts, which one head would not suit alike"
    for number, (train, held) in enumerate(folds):
        training = rows.take(train)
        ensemble, head = fit_ensemble(model, training, members=members, seed=seed, room=len(rows)), None
        if settings.finetune_steps and whole and ensemble.experts and (number == 0 or best):
            stopping = np.random.default_rng(settings.random_state).permutation(held)[
                : min(len(held) // 2, STOPPING_ROWS)
            ]
            portions = (ensemble.rows.x, ensemble.rows.y), (ensemble.features(rows.x[stopping]), rows.y[stopping])
            checks = finetune(ensemble.experts[0], *portions, settings)
            if number == 0:
                best, head, report = _stop_early(checks, settings)
                kept_head, held = head, np.setdiff1d(held, stopping) if best else held
            else:
                head, _ = next(itertools.islice(checks, best, None))
        quantiles = ensemble.predict(rows.x[held], head).quantiles
        parts.append(HeldOut(quantiles, rows.y[held], NeighbourIndex(training).nearest(rows.x[held])))
        del ensemble  # Its experts would otherwise stay in memory beside the next fold's.
    return CrossValidation(jax.tree.map(lambda *fields: np.concatenate(fields), *parts), kept_head, report)
