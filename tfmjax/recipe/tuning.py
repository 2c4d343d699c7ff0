"""What the recipe kept, and how a fit and its forecasts follow from that."""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from tfmjax.inference import Ensemble, TrainingRows, fit_ensemble
from tfmjax.inference.scenarios import Scenarios, scenario_builder
from tfmjax.model import Model
from tfmjax.model.head import Head
from tfmjax.recipe.backtest import Outlook
from tfmjax.recipe.corrections import Corrections
from tfmjax.recipe.dependence import Effect
from tfmjax.recipe.recentre import Neighbours
from tfmjax.scores import LEVELS


class Solved(NamedTuple):
    """The model, conditioned on a table. Only a fit with an outlook has scenarios."""

    ensemble: Ensemble
    scenarios: Scenarios | None = None


class Tuning(NamedTuple):
    """What the recipe kept. A fit with groups or a time has an outlook in place of a head and corrections."""

    report: dict[str, Any]
    members: int = 1
    kernel_updates: int = 0
    head: Head | None = None
    corrections: Corrections = Corrections()
    corrects_duplicates: bool = False  # No held-out row has any in training, unless a format 1 fit held out groups.
    outlook: Outlook | None = None
    effects: tuple[Effect, ...] = ()

    def fit(self, model: Model, rows: TrainingRows, seed: int, room: int = 0) -> Ensemble:
        options = {"members": self.members, "kernel_updates": self.kernel_updates}
        return fit_ensemble(model, rows, seed=int(seed), room=room, **options)

    def solve(self, model: Model, rows: TrainingRows, seed: int, builder: Callable | None = None) -> Solved:
        """`builder` makes scenarios, for a fit that has no outlook yet."""
        fit = functools.partial(self.fit, model, seed=seed)
        ensemble, builder = fit(rows), builder or (self.outlook and scenario_builder(rows))
        return Solved(ensemble, builder(fit, rows, ensemble) if builder else None)

    def quantiles(
        self, solved: Solved, x: np.ndarray, nearest: Callable[[np.ndarray], Neighbours], *, leave_out: bool = False
    ) -> np.ndarray:
        """With `leave_out`, a row of a known time and group gets the plain forecast, without its duplicates."""
        ensemble, scenarios = solved
        if self.outlook is None or scenarios is None:
            return ensemble.predict(x, leave_out=True).quantiles if leave_out else self._corrected(ensemble, x, nearest)
        known, quantiles = (horizons := scenarios.horizons(x)) < 0, np.empty((len(x), len(LEVELS)))
        if known.any():
            quantiles[known] = ensemble.predict(x[known], leave_out=leave_out).quantiles
        if not known.all():
            new = self.outlook.quantiles(scenarios, x[~known], horizons[~known])
            quantiles[~known] = ensemble.settle(new, ensemble.bounds(x[~known], new))
        return quantiles

    def _corrected(self, ensemble: Ensemble, x: np.ndarray, nearest: Callable[[np.ndarray], Neighbours]) -> np.ndarray:
        quantiles, has_duplicates, bounds = ensemble.predict(x, self.head)
        bare = has_duplicates & (not self.corrects_duplicates)
        if self.head is not None and bare.any():
            quantiles[bare] = ensemble.predict(x[bare]).quantiles
        if self.corrections.active and not bare.all():
            neighbours = nearest(x[~bare]) if self.corrections.recentring.pull else None
            corrected = self.corrections.apply(quantiles[~bare], ensemble.support.atoms, neighbours)
            quantiles[~bare] = ensemble.settle(corrected, bounds[~bare])
        return quantiles
