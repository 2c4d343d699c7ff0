"""What a fit and its student have in common: forecasts for encoded rows."""

import abc
from collections.abc import Callable

import numpy as np
from numpy.typing import ArrayLike

from tfmjax.distribution import QuantileDistribution
from tfmjax.fit.schema import Schema


class Forecaster(abc.ABC):
    """`x` is what `schema.encode` gives: NaN for a gap, and -1 for a level that the fit never saw."""

    schema: Schema

    @property
    @abc.abstractmethod
    def limits(self) -> tuple[float, float]:
        """The bounds that the user gave."""

    @abc.abstractmethod
    def summarise(self, x: np.ndarray, summary: Callable[[QuantileDistribution], np.ndarray]) -> np.ndarray:
        """`summary` of each row's forecast, block by block."""

    @abc.abstractmethod
    def outside(self, x: np.ndarray) -> np.ndarray:
        """Whether each row lies outside the training data."""

    def mean(self, x: np.ndarray) -> np.ndarray:
        return self.summarise(x, lambda forecast: forecast.mean())

    def ppf(self, x: np.ndarray, levels: ArrayLike) -> np.ndarray:
        return self.summarise(x, lambda forecast: forecast.ppf(levels))

    def quantiles(self, x: np.ndarray) -> np.ndarray:
        return self.summarise(x, lambda forecast: forecast.quantiles)

    def distribution(self, x: np.ndarray) -> QuantileDistribution:
        return QuantileDistribution(self.quantiles(x), bounds=self.limits)
