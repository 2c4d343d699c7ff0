"""Outcomes of many rows at once: a Gaussian copula over the rows' own forecasts, and totals from it.

A row's normal score is the sum of three parts: the GP's uncertainty about the function, which is of low rank; any
effects that it shares with its group or with nearby times; and its own noise. Time and memory are linear in the rows.
"""

from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy.special import ndtr, ndtri

from tfmjax.distribution import QuantileDistribution
from tfmjax.fit.fitted import BLOCK, Fit
from tfmjax.model.gp.paths import PATHS
from tfmjax.recipe.dependence import Effect
from tfmjax.scores import LEVELS
from tfmjax.tables import frames
from tfmjax.threads import concurrently, cores

MOST_DRAWN = 2_000_000_000  # values held at once, of 8 bytes each
_TOTAL_DRAWS = 2 * len(LEVELS) + 1  # Every other one, in order, is then a quantile of the grid.
_BLOCK_VALUES = 2_000_000
_SCORES = ndtri(LEVELS) / np.linalg.norm(ndtri(LEVELS))
_LEAST_LINEARITY, _MOST_SHARED = 0.15, 0.995


class Rows(NamedTuple):
    x: np.ndarray
    groups: np.ndarray | None
    time: np.ndarray | None


class Totals(QuantileDistribution):
    """One row for each of the `labels`, or a single one for the whole."""

    def __init__(self, quantiles: np.ndarray, labels: pd.Index | None) -> None:
        super().__init__(quantiles)
        self.labels = labels


def _check_size(rows: int, draws: int, what: str) -> None:
    if rows * draws > MOST_DRAWN:
        raise ValueError(f"{draws:,} draws for {rows:,} {what} are more than the limit of {MOST_DRAWN:,} values.")


def _draw_effect(effect: Effect, rows: Rows, draws: int, random: np.random.Generator) -> Callable[[slice], np.ndarray]:
    """One value for each label. Along times they follow an Ornstein-Uhlenbeck process."""
    labels, place = np.unique(np.asarray(effect.labels(*rows), float), return_inverse=True)
    _check_size(len(labels), draws, "times or groups")
    values = random.standard_normal((len(labels), draws), np.float32)
    if effect.kind == "time":
        for number, kept in enumerate(effect.correlation(np.diff(labels)).tolist(), start=1):
            values[number] = kept * values[number - 1] + (1 - kept**2) ** 0.5 * values[number]
    return lambda block: effect.share**0.5 * values[place[block]]


def _linearity(quantiles: np.ndarray) -> np.ndarray:
    """Each outcome's correlation with its own normal score. Rare or skewed outcomes pass on less of the scores'."""
    centred = quantiles - quantiles.mean(axis=1, keepdims=True)
    centred /= np.abs(centred).max(axis=1, keepdims=True) + 1e-300
    return np.maximum(centred @ _SCORES / (np.linalg.norm(centred, axis=1) + 1e-300), _LEAST_LINEARITY)


def _draws(fit: Fit, rows: Rows, draws: int, random: np.random.Generator) -> Iterator[tuple[slice, np.ndarray]]:
    """`[rows, draws]`, block by block."""
    loadings_of = fit.ensemble.loadings(fit.recipe.random_state)
    common = random.standard_normal((PATHS + 1, draws), np.float32)
    effects = [_draw_effect(effect, rows, draws, random) for effect in fit.tuning.effects]
    left, feature = 1 - sum(effect.share for effect in fit.tuning.effects), fit.schema.exposure_feature
    usual_exposure = None if feature is None else fit.rows.x[:, feature].mean()

    def of_block(task: tuple[slice, np.random.Generator]) -> np.ndarray:
        block, own = task
        forecast, loadings = fit.forecast(x := rows.x[block]), loadings_of(fit.model_inputs(x))
        # The networks move the GP's mean, with an error of their own of about one standard error.
        loadings = np.column_stack([loadings, np.full(len(x), len(fit.cleaned) ** -0.5)])
        gain = (1 if usual_exposure is None else np.sqrt(x[:, feature] / usual_exposure)) / _linearity(
            forecast.quantiles
        )
        lengths = np.linalg.norm(loadings, axis=1) + 1e-30
        shared = np.minimum(gain * lengths, _MOST_SHARED)
        scores = (loadings * (left**0.5 * shared / lengths)[:, None]).astype(np.float32) @ common
        scores += np.sqrt(left * (1 - shared**2), dtype=np.float32)[:, None] * own.standard_normal(
            scores.shape, np.float32
        )
        for effect in effects:
            scores += effect(block)
        return forecast.ppf(ndtr(scores, dtype=float).clip(1e-12, 1 - 1e-12))

    size = int(np.clip(_BLOCK_VALUES // draws, 1, BLOCK))
    blocks = [slice(start, start + size) for start in range(0, len(rows.x), size)]
    tasks = list(zip(blocks, random.spawn(len(blocks)), strict=True))
    for start in range(0, len(tasks), cores()):
        turn = slice(start, start + cores())
        yield from zip(blocks[turn], concurrently(of_block, tasks[turn]), strict=True)


def sample_joint(fit: Fit, rows: Rows, draws: int, random: np.random.Generator) -> np.ndarray:
    _check_size(len(rows.x), draws, "rows")
    samples = np.empty((draws, len(rows.x)))
    for block, values in _draws(fit, rows, draws, random):
        samples[:, block] = values.T
    return samples


def read_labels(fit: Fit, table: Any, by: Any) -> tuple[np.ndarray, pd.Index] | None:
    """Each row's position among the sorted labels, and those."""
    frame = fit.schema.frame(table)
    return None if by is None else frames.as_labels(frames.column_or_values(frame, by), len(frame))


def totals(fit: Fit, rows: Rows, by: tuple[np.ndarray, pd.Index] | None) -> Totals:
    (place, labels), random = by or (np.zeros(len(rows.x), int), None), np.random.default_rng(fit.recipe.random_state)
    _check_size(count := 1 if labels is None else len(labels), _TOTAL_DRAWS, "labels")
    sums = np.zeros((count, _TOTAL_DRAWS))
    for block, values in _draws(fit, rows, _TOTAL_DRAWS, random):
        order = place[block].argsort(stable=True)
        present, first = np.unique(place[block][order], return_index=True)
        sums[present] += np.add.reduceat(values[order], first)
    sums.sort()
    return Totals(sums[:, 1::2], labels)
