"""The distribution of a count or an amount, given its rate and its exposure.

Events arrive as a negative binomial process, so a forecast holds for exposures that training never saw.
"""

from typing import NamedTuple, Self

import numpy as np
import scipy  # Its parts load on first use.
from numpy.typing import ArrayLike

from tfmjax.distribution import QuantileDistribution
from tfmjax.inference.blocks import in_blocks
from tfmjax.scores import LEVELS

_MEAN_STEP = 0.004  # between the logs of the means that share their counts' quantiles
_LOG_SHAPES = (-4, 12)  # At the top, the process is Poisson's.
_POOLING = np.linspace(0, 0.5, 6)
_BLOCK = 2048


def _log_none(events: np.ndarray, shape: float) -> np.ndarray:
    """The log probability of no event, where `events` are expected."""
    return -shape * np.log1p(events / shape)


class Events(NamedTuple):
    shape: float = 1.0  # of the gamma distribution of a row's own risk
    # The rest is for amounts, of `exposure * frequency * (rate / usual_rate) ** frequency_slope` events each.
    usual_rate: float = 1.0
    frequency: float = 0.0
    frequency_slope: float = 0.0
    pooling: float = 0.0  # the power of the number of events by which an amount's log spread falls
    log_amounts: np.ndarray | None = None  # quantiles of a positive amount over its mean, for one event

    @classmethod
    def of(cls, rates: np.ndarray, exposure: np.ndarray, y: np.ndarray) -> "Events":
        """From rates that did not see their own rows' outcomes."""
        start = cls(usual_rate=float(rates.mean()))
        return (start._for_counts(rates * exposure, y) or start._for_amounts(rates, exposure, y)) if y.any() else cls()

    def _for_counts(self, mean: np.ndarray, y: np.ndarray) -> Self | None:
        """None if the outcomes are no counts. Amounts may be whole too, but the step from zero to one is then empty."""
        if (y != y.round()).any():
            return None

        def loss(log_shape: float) -> float:
            return -scipy.stats.nbinom.logpmf(y, np.exp(log_shape), scipy.special.expit(log_shape - np.log(mean))).sum()

        shape = np.exp(scipy.optimize.minimize_scalar(loss, bounds=_LOG_SHAPES).x)
        expected = (np.exp(_log_none(mean, shape)) * mean / (1 + mean / shape)).sum()
        if np.count_nonzero(y == 1) < expected / 2 - 2 * np.sqrt(expected):
            return None
        return self._replace(shape=shape)

    def _for_amounts(self, rates: np.ndarray, exposure: np.ndarray, y: np.ndarray) -> "Events":
        def chosen(parameters: np.ndarray) -> "Events":
            frequency, shape = np.exp(parameters[:2])
            return self._replace(frequency=frequency / exposure.mean(), shape=shape, frequency_slope=parameters[2])

        def loss(parameters: np.ndarray) -> float:
            none = _log_none(chosen(parameters)._events(rates, exposure), np.exp(parameters[1]))
            return -np.where(y > 0, np.log(-np.expm1(none)), none).mean()

        fitted = chosen(np.array([30, _LOG_SHAPES[1], 0]))  # Without any zero, events are beyond counting.
        if not y.all():
            start = [np.log(-np.log(np.mean(y == 0))), 2, 0.5]
            fitted = chosen(scipy.optimize.minimize(loss, start, bounds=[(-20, 20), _LOG_SHAPES, (0, 1.5)]).x)
        _, mean, events = fitted._positive_part(rates[y > 0], exposure[y > 0])
        logs, spreads = np.log(y[y > 0] / mean), events ** -_POOLING[:, None]
        best = (np.log(np.abs(logs / spreads).mean(axis=1) + 1e-300) + np.log(spreads).mean(axis=1)).argmin()
        return fitted._replace(
            pooling=_POOLING[best], log_amounts=np.quantile(logs / spreads[best], LEVELS, method="weibull")
        )

    def _events(self, rates: np.ndarray, exposure: np.ndarray) -> np.ndarray:
        return exposure * self.frequency * (rates / self.usual_rate) ** self.frequency_slope

    def _positive_part(self, rates: np.ndarray, exposure: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The probability of any amount; and, given one, its mean and its number of events."""
        events = self._events(rates, exposure) + 1e-300
        chance = -np.expm1(_log_none(events, self.shape))
        return chance, rates * exposure / chance, events / chance

    def ppf(self, rates: np.ndarray, exposure: np.ndarray, levels: np.ndarray) -> np.ndarray:
        """`[rows, levels]`, for `[levels]` that all rows share or `[rows, levels]`."""
        if self.log_amounts is None:
            return _count_quantiles(rates * exposure, self.shape, levels)
        chance, mean, events = (each[:, None] for each in self._positive_part(rates, exposure))
        spread, within = events**-self.pooling, 1 - (1 - levels) / chance
        amounts = np.exp(spread * np.interp(within, LEVELS, self.log_amounts))
        return np.where(within > 0, mean * amounts / np.exp(spread * self.log_amounts).mean(axis=1, keepdims=True), 0)


def _count_quantiles(mean: np.ndarray, shape: float, levels: np.ndarray) -> np.ndarray:
    """Rows of nearly one mean share a table of the distribution function. Large counts get it at intervals."""
    counts, levels = np.zeros((len(mean), levels.shape[-1])), np.broadcast_to(levels, (len(mean), levels.shape[-1]))
    cells = np.round(np.log(mean + 1e-300) / _MEAN_STEP)
    for cell in np.unique(cells[mean > 0]):
        rows, shared = (cells == cell) & (mean > 0), np.exp(cell * _MEAN_STEP)
        law = shape, shape / (shape + shared)
        least, most = scipy.stats.nbinom.ppf([1e-7, 1 - 1e-7], *law)
        grid = np.unique(np.linspace(least, most, 2048).round())
        found = grid[scipy.stats.nbinom.cdf(grid[:-1], *law).searchsorted(levels[rows])]
        counts[rows] = np.maximum(found + np.round(mean[rows, None] - shared), 0)
    return counts


class EventDistribution(QuantileDistribution):
    """An event may be rarer than the grid's last level, so means, quantiles and samples come from the process."""

    def __init__(self, events: Events, rates: np.ndarray, exposure: np.ndarray, bounds: tuple[float, float]) -> None:
        self._events, self._rates, self._exposure = events, rates, exposure
        super().__init__(
            in_blocks(lambda rows: events.ppf(rates[rows], exposure[rows], LEVELS), len(rates), _BLOCK), bounds
        )

    def __getitem__(self, rows: int | slice | ArrayLike) -> QuantileDistribution:
        index = np.arange(len(self))[rows]  # type: ignore[index]
        if index.ndim != 1:
            return super().__getitem__(rows)
        return EventDistribution(self._events, self._rates[index], self._exposure[index], self.bounds)

    def mean(self) -> np.ndarray:
        bounded = (self.bounds[0] > 0) | (self.quantiles[:, -1] >= self.bounds[1])
        return np.where(bounded, super().mean(), self._rates * self._exposure)

    def ppf(self, levels: ArrayLike) -> np.ndarray:
        values = self._events.ppf(self._rates, self._exposure, self._levels(levels)).clip(*self.bounds)
        return values if np.ndim(levels) else values[:, 0]
