"""The one fitted object."""

import dataclasses
import functools
from collections.abc import Callable
from typing import Any, NamedTuple, Self

import numpy as np

from tfmjax.distribution import QuantileDistribution
from tfmjax.fit.importances import permutation_importances
from tfmjax.fit.settings import TableSettings
from tfmjax.inference import Ensemble, TrainingRows, fit_ensemble
from tfmjax.inference.blocks import in_blocks
from tfmjax.model import Model
from tfmjax.recipe import RecipeSettings, Tuning, tune
from tfmjax.recipe.recentre import NeighbourIndex
from tfmjax.recipe.split import held_out_split
from tfmjax.scores import crps
from tfmjax.tables import TableEncoder, frames

_BLOCK = 3200  # rows whose 999 quantiles exist at once
_MOST_TRIAL_ROWS = 2000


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
    ensemble: Ensemble  # follows from the other fields, and is never stored: it is large, and particular to a device
    text_report: dict[str, Any] | None = None

    @classmethod
    def condition(cls, fields: dict[str, Any]) -> Self:
        """Solves for the ensemble, given the other fields. The recipe runs first, unless they hold its result."""
        model, rows, recipe = fields["model"], fields["rows"], fields["recipe"]
        tuning = fields.get("tuning") or tune(model, rows, recipe, progress=fields["settings"].progress)
        ensemble = fit_ensemble(model, rows, members=tuning.members, seed=int(recipe.random_state))
        return cls(**fields | dict[str, Any](tuning=tuning), ensemble=ensemble)

    @property
    def stored_fields(self) -> dict[str, Any]:
        return {each.name: getattr(self, each.name) for each in dataclasses.fields(self) if each.name != "ensemble"}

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
            quantiles = self.tuning.quantiles(self.ensemble, x[block], lambda rows: self._neighbours.nearest(rows))
            return summary(QuantileDistribution(quantiles, bounds=self.settings.limits))

        return in_blocks(of_block, len(x), _BLOCK, threads=False)

    def quantiles(self, x: np.ndarray) -> np.ndarray:
        return self.summarise(x, lambda forecast: forecast.quantiles)

    def distribution(self, x: np.ndarray) -> QuantileDistribution:
        return QuantileDistribution(self.quantiles(x), bounds=self.settings.limits)

    @functools.cached_property
    def _neighbours(self) -> NeighbourIndex:
        return NeighbourIndex(self.rows)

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
        rows, recipe = fields["rows"], fields["recipe"]
        train, held = held_out_split((split_by or rows).x, rows.groups, rows.time, recipe.random_state)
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
