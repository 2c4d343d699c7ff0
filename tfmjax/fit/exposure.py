"""Counts and amounts that build up over an exposure, such as a policy's years or a region's population.

The model forecasts a row's rate from the rows that differ from it. Those rates are balanced, as a Poisson GLM's are,
and then meet the experience of the row's own duplicates, as far as that is credible (Bühlmann and Straub, 1970).
"""

import dataclasses
from collections.abc import Callable
from typing import NamedTuple, Self

import numpy as np
import scipy  # Its parts load on first use.

from tfmjax.fit.events import Events
from tfmjax.inference import TrainingRows
from tfmjax.inference.rows import DuplicateGroups, row_keys
from tfmjax.inference.scenarios import without
from tfmjax.inference.screening import spaced

_LEAST_RATE = 0.02  # of the mean rate, so that no event is impossible
_MOST_ROWS = 20_000
_CREDIBILITIES = np.geomspace(1e5, 1e-2, 29)  # in mean outcomes of a row


def as_rates(rows: TrainingRows, feature: int) -> TrainingRows:
    """A rate is the more precise, the longer its exposure."""
    exposure = rows.x[:, feature]
    return dataclasses.replace(rows, x=without(rows.x, feature), y=rows.y / exposure, weight=rows.weight * exposure)


class Experience(NamedTuple):
    """The total outcome and exposure of each group of duplicates."""

    keys: np.ndarray
    totals: np.ndarray

    @classmethod
    def of(cls, rows: TrainingRows, feature: int) -> Self:
        label, first = DuplicateGroups.of(x := without(rows.x, feature))
        return cls(row_keys(x[first]), np.array([np.bincount(label, each) for each in (rows.y, rows.x[:, feature])]))

    def __call__(self, inputs: np.ndarray) -> np.ndarray:
        """`[2, rows]`, with zeros for a row that has no duplicate."""
        place = self.keys.searchsorted(keys := row_keys(inputs)).clip(0, len(self.keys) - 1)
        return self.totals[:, place] * (self.keys[place] == keys)


class Rating(NamedTuple):
    """From the model's rate to a row's: `level * (rate / mean_rate) ** slope`, and then its duplicates' experience."""

    mean_rate: float
    level: float
    slope: float
    credibility: float | None = None  # the expected outcome at which experience counts for half

    @classmethod
    def of(
        cls, forecasts: np.ndarray, experience: np.ndarray, exposure: np.ndarray, y: np.ndarray, overall: float
    ) -> "Rating":
        """The rows are a sample, and their `experience` is without their own. The rates keep the `overall` one."""
        if not y.any():
            return cls(1.0, overall, 0.0)

        def balanced(slope: float) -> "Rating":
            unit = cls(float(max(forecasts.mean(), _LEAST_RATE * overall)), 1.0, slope)
            return unit._replace(level=overall / np.average(unit(forecasts, experience), weights=exposure))

        def poisson_loss(rating: "Rating") -> float:
            mean = exposure * rating(forecasts, experience)
            return np.log(mean.sum()) - (y / y.sum()) @ np.log(mean)

        plain = balanced(scipy.optimize.minimize_scalar(lambda slope: poisson_loss(balanced(slope)), bounds=(0, 1.5)).x)
        return min([plain, *(plain._replace(credibility=each * y.mean()) for each in _CREDIBILITIES)], key=poisson_loss)

    def __call__(self, forecasts: np.ndarray, experience: np.ndarray) -> np.ndarray:
        rates = self.level * np.maximum(forecasts / self.mean_rate, _LEAST_RATE) ** self.slope
        if self.credibility is None:
            return rates
        return rates * (self.credibility + experience[0]) / (self.credibility + rates * experience[1])


def fit_exposure(
    rows: TrainingRows,
    feature: int,
    forecast: Callable[[np.ndarray], np.ndarray],
    held_out: list[tuple[np.ndarray, np.ndarray]],
) -> tuple[Rating, Events]:
    """`forecast` gives the model's mean rates. Where groups or later times were held out, they set the spread."""
    sample = rows.take(spaced(np.arange(len(rows)), _MOST_ROWS))
    inputs, exposure, y = without(sample.x, feature), sample.x[:, feature], sample.y
    duplicates, others = DuplicateGroups.of(inputs), np.maximum(Experience.of(rows, feature)(inputs) - [y, exposure], 0)
    forecasts = forecast(inputs[duplicates.first])[duplicates.label]
    rating = Rating.of(forecasts, others, exposure, y, rows.y.sum() / rows.x[:, feature].sum())
    if held_out:
        held, quantiles = map(np.concatenate, zip(*held_out, strict=True))
        if rows.y[held].any():
            forecasts = quantiles.mean(axis=1)
            others = np.zeros((2, len(held)))
            exposure = rows.x[held, feature]
            y = rows.y[held]
    return rating, Events.of(rating(forecasts, others), exposure, y)
