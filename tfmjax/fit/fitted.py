"""The one fitted object."""

import dataclasses
import functools
from collections.abc import Callable
from typing import Any, NamedTuple, Self

import numpy as np

from tfmjax.cleaning import Cleaning, clean
from tfmjax.distribution import QuantileDistribution
from tfmjax.fit import exposure
from tfmjax.fit.events import EventDistribution, Events
from tfmjax.fit.forecaster import Forecaster
from tfmjax.fit.importances import permutation_importances
from tfmjax.fit.schema import Schema
from tfmjax.fit.settings import TableSettings
from tfmjax.inference import Ensemble, TrainingRows, gaps
from tfmjax.inference.blocks import in_blocks
from tfmjax.inference.scenarios import without
from tfmjax.model import Model
from tfmjax.recipe import RecipeSettings, Tuning, tune
from tfmjax.recipe.recentre import NeighbourIndex
from tfmjax.recipe.split import held_out_split
from tfmjax.recipe.tuning import Solved
from tfmjax.scores import LEVELS, crps
from tfmjax.threads import cores

BLOCK = 2048  # rows whose 999 quantiles exist at once
_MOST_TRIAL_ROWS = 2000
_MARGIN = 0.05  # of a column's range. Ordinary rows pass its ends by less.
_DERIVED = ("cleaning", "cleaned", "solved")


def cleaned_rows(rows: TrainingRows, schema: Schema) -> tuple[Cleaning, TrainingRows]:
    """What was set aside, and the rows as the model takes them."""
    return clean(rows if (feature := schema.exposure_feature) is None else exposure.as_rates(rows, feature))


@dataclasses.dataclass(frozen=True, kw_only=True)
class Fit(Forecaster):
    """The model conditioned on a table, with the schema that feeds it and what the recipe kept."""

    settings: TableSettings
    recipe: RecipeSettings
    schema: Schema
    model: Model
    rows: TrainingRows
    tuning: Tuning
    rating: exposure.Rating | None = None  # These two are for a fit with an exposure.
    events: Events | None = None
    text_report: dict[str, Any] | None = None
    # These follow from the fields above, and are never stored: an ensemble is large, and particular to a device.
    cleaning: Cleaning
    cleaned: TrainingRows
    solved: Solved

    @classmethod
    def condition(cls, fields: dict[str, Any]) -> Self:
        """Solves for the ensemble, given the stored fields."""
        cleaning, rows = cleaned_rows(fields["rows"], fields["schema"])
        solved = fields["tuning"].solve(fields["model"], rows, fields["recipe"].random_state)
        return cls(**fields, cleaning=cleaning, cleaned=rows, solved=solved)

    @classmethod
    def learn(cls, fields: dict[str, Any], positions: np.ndarray | None = None) -> Self:
        """Runs the recipe. `positions` are the rows' own in the user's table, by which the report names them."""
        given, schema = dataclasses.replace(fields["rows"], appended=None), fields["schema"]
        (cleaning, rows), feature = cleaned_rows(given, schema), schema.exposure_feature
        plain_rates = feature is not None and rows.time is None and rows.groups is None
        skip = "with an exposure, each row is judged as left out" if plain_rates else ""
        tuned = tune(fields["model"], rows, fields["recipe"], progress=fields["settings"].progress, skip=skip)
        tuned.tuning.report["set_aside"] = cleaning.report(given, schema.encoder.sources_, positions)
        if tuned.appended is not None:
            given = dataclasses.replace(given, appended=np.isin(np.arange(len(given)), cleaning.kept[tuned.appended]))
            rows = dataclasses.replace(rows, appended=tuned.appended)
        found: dict[str, Any] = {"rows": given, "tuning": tuned.tuning, "rating": None, "events": None}
        fit = cls(**fields | found, cleaning=cleaning, cleaned=rows, solved=tuned.solved)
        if feature is None:
            return fit
        rating, events = exposure.fit_exposure(fit.known, feature, fit._mean_rates, tuned.held_out)
        return dataclasses.replace(fit, rating=rating, events=events)

    @property
    def stored_fields(self) -> dict[str, Any]:
        return {each.name: getattr(self, each.name) for each in dataclasses.fields(self) if each.name not in _DERIVED}

    def __reduce__(self) -> tuple[Any, ...]:
        return self.condition, (self.stored_fields,)

    @property
    def ensemble(self) -> Ensemble:
        return self.solved.ensemble

    @property
    def limits(self) -> tuple[float, float]:
        return self.settings.limits

    @property
    def known(self) -> TrainingRows:
        """The rows that were not set aside, in the user's own terms."""
        x, feature, rows = self.cleaned.x, self.schema.exposure_feature, self.rows.take(self.cleaning.kept)
        return dataclasses.replace(
            rows, x=x if feature is None else np.where(np.arange(x.shape[1]) == feature, rows.x, x)
        )

    @property
    def report(self) -> dict[str, Any]:
        """The recipe's report, with how each column was read and whether the text model was kept."""
        text = {} if self.text_report is None else {"text_model": self.text_report}
        return {**self.tuning.report, "columns": self.schema.encoder.kinds_, **text}

    def summarise(self, x: np.ndarray, summary: Callable[[QuantileDistribution], np.ndarray]) -> np.ndarray:
        # Blocks run side by side once there are enough of them. Until then, the experts' smaller blocks do.
        return in_blocks(
            lambda block: summary(self.forecast(x[block])), len(x), BLOCK, threads=len(x) > 2 * cores() * BLOCK
        )

    def forecast(self, x: np.ndarray) -> QuantileDistribution:
        """For one block of rows."""
        inputs = self.model_inputs(x)
        if self.events is None or self.rating is None:
            return QuantileDistribution(self._quantiles(inputs), bounds=self.limits)
        rates = self.rating(self._mean_rates(inputs), self._experience(inputs))
        return EventDistribution(self.events, rates, x[:, self.schema.exposure_feature], self.limits)

    def _mean_rates(self, inputs: np.ndarray) -> np.ndarray:
        return in_blocks(lambda block: self._quantiles(inputs[block]).mean(axis=1), len(inputs), BLOCK, threads=False)

    @functools.cached_property
    def _experience(self) -> exposure.Experience:
        assert self.schema.exposure_feature is not None
        return exposure.Experience.of(self.known, self.schema.exposure_feature)

    def distribution(self, x: np.ndarray) -> QuantileDistribution:
        return super().distribution(x) if self.events is None else self.forecast(x)

    def model_inputs(self, x: np.ndarray) -> np.ndarray:
        feature = self.schema.exposure_feature
        return self.cleaning.apply(x if feature is None else without(x, feature))

    def _quantiles(self, x: np.ndarray) -> np.ndarray:
        def tuned(x: np.ndarray) -> np.ndarray:
            return self.tuning.quantiles(
                self.solved, x, lambda rows: self._neighbours.nearest(rows), leave_out=self.schema.exposure is not None
            )

        if not (gappy := ~np.isfinite(x[:, self._complete]).all(axis=1)).any():
            return tuned(x)
        quantiles = np.empty((len(x), len(LEVELS)))
        mixed = gaps.integrate(tuned, x[gappy], self._copula, self._complete)
        quantiles[gappy] = self.ensemble.settle(mixed, self.ensemble.bounds(x[gappy], mixed))
        quantiles[~gappy] = tuned(x[~gappy])
        return quantiles

    def outside(self, x: np.ndarray) -> np.ndarray:
        """Whether each row has a number beyond the training range, an unseen level, or an unusual gap."""
        x, (low, high) = self.model_inputs(x), self.ensemble.support.feature_range
        margin = np.where(self.rows.categorical, 0, _MARGIN * high - _MARGIN * low)
        return ((x < low - margin) | (x > high + margin) | (np.isnan(x) & self._complete)).any(axis=1)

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
    time: np.ndarray | None = None

    @classmethod
    def of(cls, fields: dict[str, Any], *, bare: bool = False, split_by: TrainingRows | None = None) -> "Trial | None":
        """A fit from these fields that leaves some of their rows out, or None if there are too few for that."""
        rows, recipe, like = fields["rows"], fields["recipe"], split_by or fields["rows"]
        train, held = held_out_split(like.x, rows.groups, rows.time, recipe.random_state)
        held = np.intersect1d(
            held, cleaned_rows(like, fields["schema"])[0].kept
        )  # A wild target is no outcome to be judged on.
        if len(held) == 0:
            return None
        recipe = dataclasses.replace(recipe, recipe=recipe.recipe and not bare)
        fit = Fit.learn(fields | {"rows": rows.take(train), "recipe": recipe})
        return cls(fit, rows.x[held], rows.y[held], None if rows.time is None else rows.time[held]).sample(
            _MOST_TRIAL_ROWS, recipe.random_state
        )

    def scores(self) -> np.ndarray:
        return crps(self.fit.quantiles(self.x), self.y)

    def sample(self, size: int, seed: int) -> Self:
        index = np.sort(np.random.default_rng(seed).permutation(len(self.y))[:size])
        return self._replace(x=self.x[index], y=self.y[index], time=None if self.time is None else self.time[index])

    def importances(self) -> np.ndarray:
        columns = list(self.fit.schema.features_of(self.fit.schema.names))
        return permutation_importances(self.fit.quantiles, self.x, self.y, columns, self.fit.recipe.random_state)
