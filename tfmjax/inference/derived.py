"""Features for effects that give the marginal likelihood no slope to climb: pure interactions, and fast cycles."""

import dataclasses
from typing import NamedTuple

import numpy as np

from tfmjax.inference.rows import TrainingRows
from tfmjax.inference.screening import ranks, spaced
from tfmjax.inference.units import Units

_LEAST_ROWS, _MOST_ROWS = 50, 2400
_MOST_FOUND = 4
_LOG_ODDS = 8  # Chance gives a table such a feature once in exp(8), or 3,000, times.
_MAIN_EFFECT = 3.5  # in standard errors. From there, the kernel finds a column by itself.
_FEW_COLUMNS = 8  # Among so few, it finds interactions too.
_CYCLES = (5, 100)  # over a column's range
_BINS, _OVERSAMPLING = 1024, 8
_BAND = 12  # cycles to either side of a peak, which show the noise around it


class Derived(NamedTuple):
    units: Units
    pairs: list[tuple[int, int]]
    cycles: list[tuple[int, float]]  # a column, and its frequency in standardised units

    def __call__(self, x: np.ndarray) -> np.ndarray:
        def z(column: int) -> np.ndarray:
            return Units(self.units.centre[column], self.units.scale[column]).standardise(x[:, column])

        products = [np.tanh(z(left)) * np.tanh(z(right)) for left, right in self.pairs]
        waves = [wave(2 * np.pi * rate * z(column)) for column, rate in self.cycles for wave in (np.sin, np.cos)]
        return np.column_stack([x, *products, *waves])


def _pairs(trends: np.ndarray, y: np.ndarray) -> list[tuple[int, int]]:
    """Pairs of columns, of no effect alone, whose product correlates with the target."""
    bends = np.array([ranks(np.abs(trend)) for trend in trends])
    idle = np.flatnonzero(np.maximum(np.abs(trends @ y), np.abs(bends @ y)) * np.sqrt(len(y)) < _MAIN_EFFECT)
    if len(trends) <= _FEW_COLUMNS or len(idle) < 2:
        return []
    scores, y = ((np.sqrt(len(y)) * each).astype(np.float32) for each in (trends[idle], y))
    # Each sum is measured against its own terms, since sparse columns and uneven noise would pass a common bar.
    chi_square = np.triu(((scores * y) @ scores.T) ** 2 / ((scores * y) ** 2 @ (scores**2).T + 1e-6), 1)
    found = np.argwhere(chi_square > 2 * (np.log(len(idle) ** 2 / 2) + _LOG_ODDS))
    return [tuple(idle[pair].tolist()) for pair in found[np.argsort(-chi_square[tuple(found.T)])[:_MOST_FOUND]]]


def _cycle(z: np.ndarray, y: np.ndarray) -> tuple[float, float]:
    """The frequency of the periodogram's highest peak, and its power over that of the noise around it."""
    known = np.isfinite(z)
    most = min(_CYCLES[1], len(np.unique(z[known])) // 4)
    low, high = np.quantile(z[known], [0.002, 0.998]) if most >= 2 * _CYCLES[0] else (0, 0)
    if low == high:
        return 0.0, 0.0
    sums = np.histogram(z[known], _BINS, (low, high), weights=y[known])[0]
    power = np.abs(np.fft.rfft(sums, _BINS * _OVERSAMPLING)) ** 2
    peak = _CYCLES[0] * _OVERSAMPLING + power[_CYCLES[0] * _OVERSAMPLING : most * _OVERSAMPLING].argmax()
    # A trend or a drift has more power at every lower frequency, so the louder side counts.
    sides = power[max(peak - _BAND * _OVERSAMPLING, 0) : peak], power[peak : peak + _BAND * _OVERSAMPLING]
    noise = max(*(np.median(side) / np.log(2) for side in sides), y[known] @ y[known] / 2)
    return peak / _OVERSAMPLING / (high - low), power[peak] / (noise or 1)


def derive(rows: TrainingRows) -> tuple[Derived | None, TrainingRows]:
    """What was found, if anything, and the rows with those features after their own."""
    numeric = np.flatnonzero(~rows.categorical).tolist()
    if len(rows) < _LEAST_ROWS or not numeric:
        return None, rows
    sample = rows.take(spaced(np.arange(len(rows)), _MOST_ROWS))
    units, y, trends = Units.of(sample.x), ranks(sample.y), np.array([ranks(sample.x[:, each]) for each in numeric])
    pairs, z = [(numeric[left], numeric[right]) for left, right in _pairs(trends, y)], units.standardise(sample.x)
    # What the clear trends explain would only hide a cycle.
    clear = trends[np.abs(trends @ y) * np.sqrt(len(y)) > _MAIN_EFFECT][: len(y) // 4].T
    rest, bar = y - clear @ np.linalg.lstsq(clear, y)[0], np.log(_CYCLES[1] * len(numeric)) + _LOG_ODDS
    peaks = sorted(((column, *_cycle(z[:, column], rest)) for column in numeric), key=lambda peak: -peak[2])
    cycles = [(column, rate) for column, rate, power in peaks[:_MOST_FOUND] if power > bar]
    if not pairs and not cycles:
        return None, rows
    derived = Derived(units, pairs, cycles)
    categorical = np.pad(rows.categorical, (0, len(pairs) + 2 * len(cycles)))
    return derived, dataclasses.replace(rows, x=derived(rows.x), categorical=categorical)
