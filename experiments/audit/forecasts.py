"""All that the ablations need from the model on one fold: a cross-validation, and a fit on all training rows."""

from typing import Any, NamedTuple, Self

import jax
import numpy as np

from tfmjax.benchmark.sources import Task
from tfmjax.inference import Ensemble, TrainingRows
from tfmjax.inference.support import Support
from tfmjax.model import Model
from tfmjax.recipe import RecipeSettings, Tuning
from tfmjax.recipe.corrections import HeldOut
from tfmjax.recipe.cross_validation import FoldFit, learn, pooled
from tfmjax.recipe.recentre import NeighbourIndex, Neighbours
from tfmjax.recipe.split import LEAST_ROWS, held_out_folds
from tfmjax.tables import TableEncoder


class Forecasts(NamedTuple):
    """Forecasts before any correction. All but `bare` use the fine-tuned head, if one was kept."""

    held: HeldOut
    seen: HeldOut  # as many rows again, drawn from the context that forecasts them
    test: HeldOut
    bare: np.ndarray  # of the test rows, like the next two
    has_duplicates: np.ndarray
    bounds: np.ndarray
    training: tuple[np.ndarray, np.ndarray, np.ndarray]  # x, categorical and y

    @property
    def support(self) -> Support:
        return Support.of(TrainingRows(*self.training, np.ones(len(self.training[-1]))))

    def to_arrays(self) -> list[np.ndarray]:
        return jax.tree.leaves(self)

    @classmethod
    def from_arrays(cls, arrays: list[np.ndarray]) -> Self:
        leaf: Any = 0
        rows = HeldOut(leaf, leaf, Neighbours(leaf, leaf))
        return jax.tree.unflatten(jax.tree.structure(cls(rows, rows, rows, leaf, leaf, leaf, (leaf,) * 3)), arrays)


def forecast_fold(model: Model, task: Task, train: np.ndarray, test: np.ndarray, settings: RecipeSettings) -> Forecasts:
    frame, queries = (task.frame.iloc[rows].reset_index(drop=True) for rows in (train, test))
    encoder = TableEncoder().fit(frame)
    rows = TrainingRows(encoder.transform(frame), encoder.categorical_, task.y[train], np.ones(len(train)))
    folds = held_out_folds(rows.x, None, None, settings)
    if not folds:
        raise ValueError(f"No rows can be held out: that takes {LEAST_ROWS} training rows, not all alike.")
    plan = Tuning({}, settings.members(len(rows)), settings.kernel_updates)

    def fit(rows: TrainingRows) -> Ensemble:
        return plan.fit(model, rows, settings.random_state)

    lessons = learn(rows, [FoldFit.of(fit(rows.take(part)), rows, part, rest) for part, rest in folds], settings)
    held, head, final, index = pooled(lessons.folds), lessons.head, fit(rows), NeighbourIndex(rows)

    sample = rows.take(np.random.default_rng(settings.random_state).permutation(len(rows))[: len(held.y)])
    seen = HeldOut(final.predict(sample.x, head).quantiles, sample.y, index.nearest(sample.x))
    x = encoder.transform(queries)
    bare = final.predict(x)
    tuned = bare if head is None else final.predict(x, head)
    tested = HeldOut(tuned.quantiles, task.y[test], index.nearest(x))
    training = rows.x, rows.categorical, rows.y
    return Forecasts(held, seen, tested, bare.quantiles, tuned.has_duplicates, tuned.bounds, training)
