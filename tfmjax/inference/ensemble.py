"""The bare model on a table of any size: an ensemble whose members' quantiles are averaged."""

import dataclasses
import functools
from typing import NamedTuple

import numpy as np
from scipy.special import ndtri, stdtrit

from tfmjax.inference import screening, shapes
from tfmjax.inference.derived import Derived, derive
from tfmjax.inference.exact import Expert, fit_expert
from tfmjax.inference.local_experts import Member, fit_local_experts
from tfmjax.inference.rows import TrainingRows
from tfmjax.inference.sparse_gp import SparseGP
from tfmjax.inference.support import Support
from tfmjax.model import Model
from tfmjax.model.head import Head
from tfmjax.scores import LEVELS
from tfmjax.threads import concurrently, single_threaded_blas

FEW_ROWS = 40
MEDIAN = len(LEVELS) // 2


def _small_sample_factor(rows: int) -> float:
    """Student's 90% prediction interval over the normal one. The model trusts the spread of a few rows too much."""
    return float(stdtrit(rows - 1, 0.95) / ndtri(0.95) * np.sqrt(1 + 1 / rows))


def widen(quantiles: np.ndarray, factor: float) -> np.ndarray:
    """Scales each row's quantiles about its median."""
    median = quantiles[:, MEDIAN, None]
    return median + factor * (quantiles - median)


class Forecast(NamedTuple):
    quantiles: np.ndarray
    has_duplicates: np.ndarray
    bounds: np.ndarray


@dataclasses.dataclass(frozen=True)
class Ensemble:
    rows: TrainingRows  # with any derived features, and after any screening
    members: list[Member]
    support: Support
    derived: Derived | None = None
    screen: screening.Screen | None = None
    sparse_gp: SparseGP | None = None

    def features(self, x: np.ndarray) -> np.ndarray:
        x = x if self.derived is None else self.derived(x)
        return x if self.screen is None else self.screen(x)

    @property
    def experts(self) -> list[Expert]:
        return [expert for member in self.members for expert in member.experts if isinstance(expert, Expert)]

    @functools.cached_property
    def _typical_error(self) -> float:
        return float(np.median([expert.typical_error for expert in self.experts] or [0]))

    def predict(self, x: np.ndarray, head: Head | None = None) -> Forecast:
        features, gp = self.features(x), self.sparse_gp
        located = (x, np.full(len(x), np.nan)) if gp is None else (gp.coordinates(features), gp.mean(features))
        forecasts, has_duplicates = zip(
            *(each.quantiles(features, *located, head) for each in self.members), strict=True
        )
        quantiles = sum(forecasts[1:], forecasts[0]) / len(forecasts)
        if 1 < len(self.rows) < FEW_ROWS:
            quantiles = widen(quantiles, _small_sample_factor(len(self.rows)))
        bounds = self.bounds(x, self.support.taper(quantiles))
        return Forecast(self.settle(quantiles, bounds), has_duplicates[0], bounds)

    def bounds(self, x: np.ndarray, quantiles: np.ndarray) -> np.ndarray:
        return self.support.bounds(x, quantiles, self._typical_error)

    def settle(self, quantiles: np.ndarray, bounds: np.ndarray) -> np.ndarray:
        return self.support.settle(quantiles, bounds, self._typical_error)


def fit_ensemble(model: Model, rows: TrainingRows, *, members: int = 1, seed: int = 0, room: int = 0) -> Ensemble:
    """`seed` decides how a table past `EXACT_ROWS` is shared among local experts.

    A table is treated as one of `room` rows would be, if that is more. A fold of cross-validation so takes the same
    path as the fit that it stands for, and shares its compiled programs.
    """
    support = Support.of(rows)
    if rows.y.min() == rows.y.max():
        return Ensemble(rows, [Member([float(rows.y[0])])], support)
    room = max(len(rows), room)
    derived, rows = derive(rows)
    screen, rows = screening.screen(rows) if screening.too_wide(room, rows.x.shape[1]) else (None, rows)
    with single_threaded_blas():
        if room > shapes.EXACT_ROWS:
            fitted, sparse_gp = fit_local_experts(model, rows, members, seed)
            return Ensemble(rows, fitted, support, derived, screen, sparse_gp)
        experts = concurrently(lambda member: fit_expert(model, rows, member, room=room), range(members))
    return Ensemble(rows, [Member([expert]) for expert in experts], support, derived, screen)
