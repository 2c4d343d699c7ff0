"""tfmjax as a model for ScoringBench's own harness, which must be importable as `scoringbench`."""

from typing import Any, Self

import numpy as np
from scoringbench.univariate.wrappers import ProbabilisticWrapper
from scoringbench.univariate.wrappers.quantile_based import quantiles_to_distribution

from tfmjax.benchmark.label_codes import DecodingRegressor
from tfmjax.scores import LEVELS

# The harness ends a forecast's support at the outermost level given, and its CRTS charges dearly for outcomes past it.
TAIL = np.geomspace(1e-6, LEVELS[0], 12, endpoint=False)
WITH_TAILS = np.concatenate([TAIL, LEVELS, 1 - TAIL[::-1]])


class TFMWrapper(DecodingRegressor, ProbabilisticWrapper):
    """Takes the settings of `TFMRegressor`."""

    def fit(self, X: Any, y: Any) -> Self:
        self._set_train_range(y)
        return super().fit(X, y)

    def predict_distribution(self, X: Any) -> Any:
        quantiles = self.predict_quantiles(X, WITH_TAILS)
        return quantiles_to_distribution(quantiles, WITH_TAILS, train_range=self._y_train_range)
