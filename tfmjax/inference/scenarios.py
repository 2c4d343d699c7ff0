"""Forecasts for later times and for new groups.

A likelihood on the training rows cannot tell whether a drift will go on, or whether what holds within a group holds
for the next. So each answer is a scenario, and held-out times or groups say how much to believe it.
"""

import dataclasses
import functools
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import pandas as pd

from tfmjax.inference.clock import Clock
from tfmjax.inference.ensemble import Ensemble
from tfmjax.inference.rows import TrainingRows

_SAMPLES, _SAMPLE_ROWS, _MOST_GROUPS = 3, 60, 1000
Fit = Callable[[TrainingRows], Ensemble]


class Scenarios(NamedTuple):
    """The first is the ensemble's own forecast."""

    forecasts: dict[str, Callable[[np.ndarray], np.ndarray]]
    # How long after the last training row each row is, in spans of the training times. NaN where that is not known.
    # A row of a time or a group that training holds has a negative one, and needs no scenario.
    horizons: Callable[[np.ndarray], np.ndarray]


def without(x: np.ndarray, features: np.ndarray | int) -> np.ndarray:
    return np.where(np.isin(np.arange(x.shape[1]), features), np.nan, x)


def _blind(fit: Fit, samples: list[TrainingRows], features: np.ndarray) -> Callable[[np.ndarray], np.ndarray]:
    """The mean forecast of fits that never see some features."""
    ensembles = [fit(dataclasses.replace(rows, x=without(rows.x, features))) for rows in samples]
    return lambda x: np.mean([each.predict(without(x, features)).quantiles for each in ensembles], axis=0)


def _later(clock: Clock, fit: Fit, rows: TrainingRows, ensemble: Ensemble) -> Scenarios:
    low, high = ensemble.support.feature_range
    drifts = np.isin(np.arange(len(low)), clock.drifting)

    def horizons(x: np.ndarray) -> np.ndarray:
        return (
            np.full(len(x), np.nan)
            if clock.feature is None
            else clock.line[0] * (x - high)[:, clock.feature] / clock.span
        )

    forecasts: dict[str, Callable] = {"trend": lambda x: ensemble.predict(x).quantiles}
    if drifts.any():
        forecasts["level"] = lambda x: ensemble.predict(np.where(drifts, x.clip(low, high), x)).quantiles
        forecasts["history"] = _blind(fit, [rows], clock.drifting)
    return Scenarios(forecasts, horizons)


def group_labels(rows: TrainingRows) -> np.ndarray:
    """The features that name the group: a category, or a whole number, with one value for each."""
    groups = pd.factorize(rows.groups)[0]
    whole = (np.isnan(rows.x) | (rows.x == rows.x.round())).all(axis=0)
    return np.array(
        [
            each
            for each in np.flatnonzero(whole)
            if np.array_equal(pd.factorize(rows.x[:, each], use_na_sentinel=False)[0], groups)
        ],
        int,
    )


def _new_groups(labels: np.ndarray, fit: Fit, rows: TrainingRows, ensemble: Ensemble) -> Scenarios:
    random, groups, known = np.random.default_rng(0), np.asarray(rows.groups), np.unique(rows.x[:, labels[:1]])
    each = max(_SAMPLE_ROWS // len(np.unique(groups)), 1)

    def few_of_each() -> TrainingRows:
        order = random.permutation(len(rows))
        return rows.take(order[pd.Series(order).groupby(groups[order]).cumcount() < each][:_MOST_GROUPS])

    def horizons(x: np.ndarray) -> np.ndarray:
        return np.where(np.isin(x[:, labels[:1]], known).any(axis=1), -1, np.nan)

    forecasts: dict[str, Callable] = {"within": lambda x: ensemble.predict(x).quantiles}
    if len(labels):
        forecasts["pooled"] = _blind(fit, [rows], labels)
    forecasts["between"] = _blind(fit, [few_of_each() for _ in range(_SAMPLES)], labels)
    return Scenarios(forecasts, horizons)


def scenario_builder(rows: TrainingRows) -> Callable[[Fit, TrainingRows, Ensemble], Scenarios] | None:
    """For these rows or any part of them. Time decides, where there are groups too."""
    if (clock := Clock.of(rows)) is not None:
        return functools.partial(_later, clock)
    return None if rows.groups is None else functools.partial(_new_groups, group_labels(rows))
