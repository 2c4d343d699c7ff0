"""The bare model on a table of any size: an ensemble whose members' quantiles are averaged."""

import dataclasses
import functools
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from scipy.special import ndtri, stdtrit

from tfmjax.inference import local_experts, screening, shapes
from tfmjax.inference.derived import Derived, derive
from tfmjax.inference.exact import Expert, fit_expert, no_loadings
from tfmjax.inference.local_experts import Member
from tfmjax.inference.rows import TrainingRows, can_append
from tfmjax.inference.sparse_gp import SparseGP
from tfmjax.inference.support import Support
from tfmjax.model import Model
from tfmjax.model.head import Head
from tfmjax.scores import MEDIAN
from tfmjax.threads import concurrently, single_threaded_blas

FEW_ROWS = 40
_FEW_NEW = 0.02  # of the rows
# As a number of members: one, and a second if the error is under this share of the target's standard deviation. It is
# then mostly the kernel's own, and averages out.
AS_NEEDED, _NEARLY_EXACT = 0, 0.08


def small_sample_factor(rows: int) -> float:
    """Student's 90% prediction interval over the normal one. The model trusts the spread of a few rows too much."""
    return float(stdtrit(rows - 1, 0.95) / ndtri(0.95) * np.sqrt(1 + 1 / rows))


def widen(quantiles: np.ndarray, factor: float | np.ndarray) -> np.ndarray:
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
    def typical_error(self) -> float:
        return float(np.median([expert.typical_error for expert in self.experts] or [0]))

    def _locate(self, x: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The rows' features, their coordinates for the members' trees, and the sparse GP's mean."""
        features, gp = self.features(x), self.sparse_gp
        return (
            (features, x, np.full(len(x), np.nan))
            if gp is None
            else (features, gp.coordinates(features), gp.mean(features))
        )

    def predict(self, x: np.ndarray, head: Head | None = None, *, leave_out: bool = False) -> Forecast:
        """With `leave_out`, a row does not see its duplicates, so that training rows can be forecast."""
        located = self._locate(x)
        forecasts, has_duplicates = zip(
            *(each.quantiles(*located, head, leave_out) for each in self.members), strict=True
        )
        quantiles = forecasts[0] if len(forecasts) == 1 else sum(forecasts[1:], forecasts[0]) / len(forecasts)
        if 1 < len(self.rows) < FEW_ROWS:
            quantiles = widen(quantiles, small_sample_factor(len(self.rows)))
        bounds = self.bounds(x, quantiles)
        return Forecast(self.settle(quantiles, bounds), has_duplicates[0], bounds)

    def embed(self, x: np.ndarray) -> np.ndarray:
        """The first member's last row tokens. A training row does not see itself, and so is like any other."""
        (features, coordinates, means), member = self._locate(x), self.members[0]
        if not self.experts:
            raise ValueError("The target is constant, so the model never ran, and has no embedding.")

        def tokens(cell: int, rows: np.ndarray | slice) -> np.ndarray:
            expert = own if isinstance(own := member.experts[cell], Expert) else self.experts[0]
            return expert.decode(features[rows], means[rows], lambda inputs: inputs.tokens, leave_out=True)

        return member.by_cell(tokens, coordinates)

    def loadings(self, seed: int) -> Callable[[np.ndarray], np.ndarray]:
        """A function from rows to vectors, whose products are the correlations of their errors in the first member."""

        @functools.cache
        def of_cell(cell: int) -> Callable[[np.ndarray], np.ndarray]:
            expert = self.members[0].experts[cell]
            return expert.loadings(np.random.default_rng([seed, cell])) if isinstance(expert, Expert) else no_loadings

        def of_rows(x: np.ndarray) -> np.ndarray:
            features, coordinates, _ = self._locate(x)
            return self.members[0].by_cell(lambda cell, rows: of_cell(cell)(features[rows]), coordinates)

        return of_rows

    def extended(self, rows: TrainingRows, new: np.ndarray | slice) -> "Ensemble | None":
        """The ensemble on `rows`, of which it lacks the `new`, with its present hyperparameters, if that can be.

        The new rows merely join the final GPs where that loses little, or where solving again would take long.
        """
        later, whole = rows.appended, len(rows) <= shapes.EXACT_ROWS and self.sparse_gp is self.screen is None
        with single_threaded_blas():
            if (
                whole
                and self.experts
                and later is not None
                and (later.mean() > _FEW_NEW or not can_append(rows, later))
            ):
                every = dataclasses.replace(rows, x=self.features(rows.x), categorical=self.rows.categorical)
                members = concurrently(lambda expert: Member([expert.refitted(every)]), self.experts)
                return dataclasses.replace(self, rows=every, members=members, support=Support.of(rows))
            if later is not None and not can_append(rows, later):
                return None
            features, coordinates, _ = self._locate((added := rows.take(new)).x)
            added = dataclasses.replace(added, x=features, categorical=self.rows.categorical)
            members = [each for member in self.members if (each := member.extended(added, coordinates))]
        if len(members) < len(self.members):
            return None
        return dataclasses.replace(self, members=members, support=Support.of(rows))

    def bounds(self, x: np.ndarray, quantiles: np.ndarray) -> np.ndarray:
        return self.support.bounds(x, quantiles, self.typical_error)

    def settle(self, quantiles: np.ndarray, bounds: np.ndarray) -> np.ndarray:
        return self.support.settle(quantiles, bounds, self.typical_error)


def fit_ensemble(
    model: Model, rows: TrainingRows, *, members: int = 1, kernel_updates: int = 0, seed: int = 0, room: int = 0
) -> Ensemble:
    """`seed` decides how a table past `EXACT_ROWS` is shared among local experts.

    A table is treated as one of `room` rows would be, if that is more. A fold of cross-validation so takes the same
    path as the fit that it stands for, and shares any compiled programs.
    """
    if rows.appended is not None and rows.appended.any():
        options = {"members": members, "kernel_updates": kernel_updates, "seed": seed}
        extended = fit_ensemble(model, rows.take(~rows.appended), **options).extended(rows, rows.appended)
        return extended or fit_ensemble(model, dataclasses.replace(rows, appended=None), **options)
    support = Support.of(rows)
    if rows.y.min() == rows.y.max():
        return Ensemble(rows, [Member([float(rows.y[0])])], support)
    room = max(len(rows), room)
    with single_threaded_blas():
        derived, rows = derive(rows)
        screen, rows = screening.screen(rows) if screening.too_wide(room, rows.x.shape[1]) else (None, rows)
        if room > shapes.EXACT_ROWS:
            fit, most, sparse_gp = local_experts.prepare_members(model, rows, kernel_updates, seed)
        else:
            fit_one = functools.partial(fit_expert, model, rows, room=room, kernel_updates=kernel_updates)
            fit, most, sparse_gp = (lambda member: Member([fit_one(member)])), max(members, 2), None
        numbers, together = range(min(members or 1, most)), shapes.THREADED_ROWS < room <= shapes.EXACT_ROWS
        ensemble = Ensemble(
            rows,
            concurrently(fit, numbers) if together else list(map(fit, numbers)),
            support,
            derived,
            screen,
            sparse_gp,
        )
        if members == AS_NEEDED and most > 1 and ensemble.typical_error < _NEARLY_EXACT * rows.y.std():
            return dataclasses.replace(ensemble, members=[*ensemble.members, fit(1)])
    return ensemble
