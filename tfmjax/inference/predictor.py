"""The bare model on a table of any size: one or more views of it, each read whole or by regions."""

import dataclasses
import functools
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy.special import ndtri, stdtrit

from tfmjax.inference import screening, shapes
from tfmjax.inference.context import ReadContext, read_context
from tfmjax.inference.regions import Regions, read_regions
from tfmjax.inference.rows import TrainingRows
from tfmjax.inference.support import Support
from tfmjax.inference.threads import concurrently, single_threaded_blas
from tfmjax.model import Model
from tfmjax.model.head import Head
from tfmjax.scores import LEVELS

FEW_ROWS = 40
MEDIAN = len(LEVELS) // 2


def _small_sample_factor(rows: int) -> float:
    """Student's 90% prediction interval over the normal one. The model trusts the spread of a few rows too much."""
    return float(stdtrit(rows - 1, 0.95) / ndtri(0.95) * np.sqrt(1 + 1 / rows))


def widen(quantiles: np.ndarray, factor: float) -> np.ndarray:
    """Scales each row's quantiles about its median."""
    median = quantiles[:, MEDIAN, None]
    return median + factor * (quantiles - median)


class Prediction(NamedTuple):
    quantiles: np.ndarray
    has_twins: np.ndarray
    bounds: np.ndarray


@dataclasses.dataclass(frozen=True)
class Predictor:
    rows: TrainingRows  # as the views read them
    views: Sequence[ReadContext | Regions]  # none, if the target is constant
    support: Support
    screen: screening.Screen | None = None

    def screened(self, x: np.ndarray) -> np.ndarray:
        return x if self.screen is None else self.screen(x)

    @property
    def contexts(self) -> list[ReadContext]:
        parts = (part for view in self.views for part in (view.contexts if isinstance(view, Regions) else [view]))
        return [part for part in parts if isinstance(part, ReadContext)]

    @functools.cached_property
    def _tolerance(self) -> float:
        """How near to an atom a quantile must be to count as on it."""
        return float(np.median([0.05 * c.typical_error + 1e-6 * abs(c.frame.scale) for c in self.contexts] or [0]))

    def predict(self, x: np.ndarray, head: Head | None = None) -> Prediction:
        """The views' quantiles are averaged."""
        if self.views:
            screened = self.screened(x)
            forecasts, twinned = zip(*(view.quantiles(screened, head=head) for view in self.views), strict=True)
            quantiles, has_twins = sum(forecasts[1:], forecasts[0]) / len(forecasts), twinned[0]
        else:
            quantiles, has_twins = np.full((len(x), len(LEVELS)), self.rows.y[0]), np.zeros(len(x), bool)
        if 1 < len(self.rows) < FEW_ROWS:
            quantiles = widen(quantiles, _small_sample_factor(len(self.rows)))
        bounds = self.support.bounds(x, quantiles)
        return Prediction(self.settle(quantiles, bounds), has_twins, bounds)

    def settle(self, quantiles: np.ndarray, bounds: np.ndarray) -> np.ndarray:
        return self.support.settle(quantiles, bounds, self._tolerance)


def fit_predictor(model: Model, rows: TrainingRows, *, views: int = 1, seed: int = 0, room: int = 0) -> Predictor:
    """`seed` decides how a table past `EXACT_ROWS` is cut into regions.

    A table is read as one of `room` rows would be, if that is more. A rehearsal so takes the same path as the
    fit that it stands for, and shares its compiled programs.
    """
    support = Support.of(rows)
    if rows.y.min() == rows.y.max():
        return Predictor(rows, (), support)
    room = max(len(rows), room)
    screen, rows = screening.screen(rows) if screening.too_wide(room, rows.x.shape[1]) else (None, rows)
    with single_threaded_blas():
        if room > shapes.EXACT_ROWS:
            return Predictor(rows, read_regions(model, rows, views, seed), support, screen)
        contexts = concurrently(lambda view: read_context(model, rows, view, room=room), range(views))
    return Predictor(rows, contexts, support, screen)
