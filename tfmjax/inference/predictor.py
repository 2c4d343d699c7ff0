"""The bare model on a table of any size: one or more views of a context, and a summary of the rows beyond it."""

import dataclasses
from typing import NamedTuple

import numpy as np
from scipy.special import ndtri, stdtrit

from tfmjax.inference.context import ReadContext, read_context
from tfmjax.inference.overflow import Overflow, fit_overflow
from tfmjax.inference.rows import TrainingRows
from tfmjax.inference.screening import screen
from tfmjax.inference.shapes import EXACT_ROWS
from tfmjax.inference.support import Support
from tfmjax.model import Model
from tfmjax.model.head import Head
from tfmjax.scores import LEVELS

FEW_ROWS = 40


def _small_sample_factor(rows: int) -> float:
    """Student's 90% prediction interval over the normal one. The model trusts the spread of a few rows too much."""
    return float(stdtrit(rows - 1, 0.95) / ndtri(0.95) * np.sqrt(1 + 1 / rows))


class Prediction(NamedTuple):
    quantiles: np.ndarray
    has_twins: np.ndarray
    bounds: np.ndarray


@dataclasses.dataclass(frozen=True)
class Predictor:
    rows: TrainingRows  # of the context, with the overflow's columns
    views: tuple[ReadContext, ...]  # none, if the target is constant
    support: Support
    overflow: Overflow | None
    screened: np.ndarray | None = None

    def extend(self, x: np.ndarray) -> np.ndarray:
        """The columns that the views read."""
        x = x if self.screened is None else x[:, self.screened]
        return x if self.overflow is None else self.overflow.extend(x)

    def predict(self, x: np.ndarray, head: Head | None = None) -> Prediction:
        """The views' quantiles are averaged."""
        total, has_twins = np.zeros((len(x), len(LEVELS))), np.zeros(len(x), bool)
        extended = self.extend(x)
        for view in self.views:
            # A fine-tuned head has learned the first view's side of the target, and does not know the mirrored one.
            quantiles, has_twins = view.quantiles(extended, head if view.scale > 0 else None)
            total += quantiles
        quantiles = total / len(self.views) if self.views else total + self.rows.y[0]
        if 1 < len(self.rows) < FEW_ROWS:
            median = quantiles[:, len(LEVELS) // 2, None]
            quantiles = median + _small_sample_factor(len(self.rows)) * (quantiles - median)
        bounds = self.support.bounds(x, quantiles)
        return Prediction(self.settle(quantiles, bounds), has_twins, bounds)

    def settle(self, quantiles: np.ndarray, bounds: np.ndarray) -> np.ndarray:
        tolerance = max((0.05 * view.typical_error + 1e-6 * abs(view.scale) for view in self.views), default=0.0)
        return self.support.settle(quantiles, bounds, tolerance)


def fit_predictor(model: Model, rows: TrainingRows, *, views: int = 1, seed: int = 0) -> Predictor:
    """`seed` matters only past `EXACT_ROWS`, where it picks the rows of the context."""
    support, overflow = Support.of(rows), None
    if rows.y.min() == rows.y.max():
        return Predictor(rows, (), support, None)
    if (screened := screen(rows)) is not None:
        rows = dataclasses.replace(rows, x=rows.x[:, screened], categorical=rows.categorical[screened])
    if len(rows) > EXACT_ROWS:
        order = np.random.default_rng(seed).permutation(len(rows))
        rows, rest = rows.take(order[:EXACT_ROWS]), rows.take(order[EXACT_ROWS:])
        overflow = fit_overflow(model, rows, rest)
        x = overflow.extend(rows.x)
        rows = dataclasses.replace(rows, x=x, categorical=np.pad(rows.categorical, (0, x.shape[1] - rows.x.shape[1])))
    contexts = tuple(read_context(model, rows, view) for view in range(views))
    return Predictor(rows, contexts, support, overflow, screened)
