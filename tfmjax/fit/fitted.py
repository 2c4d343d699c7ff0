"""The one fitted object."""

import dataclasses
import functools
from collections.abc import Callable
from typing import Any, NamedTuple, Self

import numpy as np

from tfmjax.cleaning import Cleaning, clean
from tfmjax.distribution import QuantileDistribution
from tfmjax.fit.importances import permutation_importances
from tfmjax.fit.settings import TableSettings
from tfmjax.inference import Ensemble, TrainingRows, fit_ensemble, gaps
from tfmjax.inference.blocks import in_blocks
from tfmjax.model import Model
from tfmjax.recipe import RecipeSettings, Tuning, tune
from tfmjax.recipe.recentre import NeighbourIndex
from tfmjax.recipe.split import held_out_split
from tfmjax.scores import LEVELS, crps
from tfmjax.tables import TableEncoder, frames

_BLOCK = 3200  # rows whose 999 quantiles exist at once
_MOST_TRIAL_ROWS = 2000
_MARGIN = 0.05  # of a column's range. Ordinary rows pass its ends by less.
_DERIVED = ("cleaning", "cleaned", "ensemble")


@dataclasses.dataclass(frozen=True, kw_only=True)
class Fit:
    """The model conditioned on a table, with the encoder that feeds it and what the recipe kept."""

    settings: TableSettings
    recipe: RecipeSettings
    encoder: TableEncoder
    named_columns: bool
    model: Model
    rows: TrainingRows
    tuning: Tuning
    text_report: dict[str, Any] | None = None
    # These follow from the fields above, and are never stored: an ensemble is large, and particular to a device.
    cleaning: Cleaning
    cleaned: TrainingRows
    ensemble: Ensemble

    @classmethod
    def condition(cls, fields: dict[str, Any], positions: np.ndarray | None = None) -> Self:
        """Solves for the ensemble, given the stored fields. The recipe runs first, unless they hold its result.

        `positions` are the rows' own in the user's table, by which the report names them.
        """
        model, recipe, (cleaning, rows) = fields["model"], fields["recipe"], clean(fields["rows"])
        if (tuning := fields.get("tuning")) is None:
            tuning = tune(model, rows, recipe, progress=fields["settings"].progress)
            tuning.report["set_aside"] = cleaning.report(fields["rows"], fields["encoder"].sources_, positions)
        ensemble = fit_ensemble(model, rows, members=tuning.members, seed=int(recipe.random_state))
        return cls(**fields | dict[str, Any](tuning=tuning), cleaning=cleaning, cleaned=rows, ensemble=ensemble)

    @property
    def stored_fields(self) -> dict[str, Any]:
        return {each.name: getattr(self, each.name) for each in dataclasses.fields(self) if each.name not in _DERIVED}

    def __reduce__(self) -> tuple[Any, ...]:
        return self.condition, (self.stored_fields,)

    @property
    def report(self) -> dict[str, Any]:
        """The recipe's report, with how each column was read and whether the text model was kept."""
        text = {} if self.text_report is None else {"text_model": self.text_report}
        return {**self.tuning.report, "columns": self.encoder.kinds_, **text}

    def encode(self, table: Any) -> np.ndarray:
        """Columns are matched by name where both tables have names, and otherwise by position."""
        return self.encoder.transform(frames.as_later_frame(table, self.encoder.names_, self.named_columns))

    def summarise(self, x: np.ndarray, summary: Callable[[QuantileDistribution], np.ndarray]) -> np.ndarray:
        """`summary` of each encoded row's forecast. A category that the fit never saw has the code -1."""

        def of_block(block: slice) -> np.ndarray:
            return summary(QuantileDistribution(self._forecast(x[block]), bounds=self.settings.limits))

        return in_blocks(of_block, len(x), _BLOCK, threads=False)

    def _forecast(self, x: np.ndarray) -> np.ndarray:
        def tuned(x: np.ndarray) -> np.ndarray:
            return self.tuning.quantiles(self.ensemble, x, lambda rows: self._neighbours.nearest(rows))

        x = self.cleaning.apply(x)
        if not (gappy := ~np.isfinite(x[:, self._complete]).all(axis=1)).any():
            return tuned(x)
        quantiles, mixed = (
            np.empty((len(x), len(LEVELS))),
            gaps.integrate(tuned, x[gappy], self._copula, self._complete),
        )
        quantiles[gappy] = self.ensemble.settle(mixed, self.ensemble.bounds(x[gappy], mixed))
        quantiles[~gappy] = tuned(x[~gappy])
        return quantiles

    def outside(self, x: np.ndarray) -> np.ndarray:
        """Whether each encoded row has a number beyond the training range, an unseen level, or an unusual gap."""
        x, (low, high) = self.cleaning.apply(x), self.ensemble.support.feature_range
        margin = np.where(self.rows.categorical, 0, _MARGIN * high - _MARGIN * low)
        return ((x < low - margin) | (x > high + margin) | (np.isnan(x) & self._complete)).any(axis=1)

    def quantiles(self, x: np.ndarray) -> np.ndarray:
        return self.summarise(x, lambda forecast: forecast.quantiles)

    def distribution(self, x: np.ndarray) -> QuantileDistribution:
        return QuantileDistribution(self.quantiles(x), bounds=self.settings.limits)

    @functools.cached_property
    def _neighbours(self) -> NeighbourIndex:
        return NeighbourIndex(self.cleaned)

    @functools.cached_property
    def _complete(self) -> np.ndarray:
        return gaps.complete_columns(self.cleaned.x)

    @functools.cached_property
    def _copula(self) -> gaps.Copula:
        return gaps.Copula.of(self.cleaned.x)

    @functools.cached_property
    def held_out_importances(self) -> np.ndarray | None:
        trial = Trial.of(self.stored_fields, bare=True)
        return None if trial is None else trial.importances()


class Trial(NamedTuple):
    """A fit, and outcomes that it never saw."""

    fit: Fit
    x: np.ndarray
    y: np.ndarray

    @classmethod
    def of(cls, fields: dict[str, Any], *, bare: bool = False, split_by: TrainingRows | None = None) -> "Trial | None":
        """A fit from these fields that leaves some of their rows out, or None if there are too few for that."""
        rows, recipe, like = fields["rows"], fields["recipe"], split_by or fields["rows"]
        train, held = held_out_split(like.x, rows.groups, rows.time, recipe.random_state)
        held = np.intersect1d(held, clean(like)[0].kept)  # A wild target is no outcome to be judged on.
        if len(held) == 0:
            return None
        recipe = dataclasses.replace(recipe, recipe=recipe.recipe and not bare)
        fit = Fit.condition(fields | {"rows": rows.take(train), "recipe": recipe, "tuning": None})
        return cls(fit, rows.x[held], rows.y[held]).sample(_MOST_TRIAL_ROWS, recipe.random_state)

    def scores(self) -> np.ndarray:
        return crps(self.fit.quantiles(self.x), self.y)

    def sample(self, size: int, seed: int) -> Self:
        index = np.sort(np.random.default_rng(seed).permutation(len(self.y))[:size])
        return self._replace(x=self.x[index], y=self.y[index])

    def importances(self) -> np.ndarray:
        encoder, seed = self.fit.encoder, self.fit.recipe.random_state
        columns = [encoder.sources_ == name for name in encoder.names_]
        return permutation_importances(self.fit.quantiles, self.x, self.y, columns, seed)
