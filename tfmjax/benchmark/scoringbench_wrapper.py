"""tfmjax as a model for ScoringBench's own harness, which must be importable as `scoringbench`."""

from typing import Any, Self

import numpy as np
from scoringbench.univariate.wrappers import ProbabilisticWrapper
from scoringbench.univariate.wrappers.quantile_based import quantiles_to_distribution

from tfmjax.regressor import TFMRegressor
from tfmjax.scores import LEVELS


class TFMWrapper(ProbabilisticWrapper):
    """Takes the settings of `TFMRegressor`."""

    def __init__(self, **settings: Any) -> None:
        self.regressor = TFMRegressor(**settings)

    def fit(self, X: Any, y: Any) -> Self:
        self._set_train_range(y)
        self.regressor.fit(X, y)
        return self

    def predict(self, X: Any) -> np.ndarray:
        return self.regressor.predict(X)

    def predict_distribution(self, X: Any) -> Any:
        return quantiles_to_distribution(self.regressor.predict_quantiles(X), LEVELS, train_range=self._y_train_range)
