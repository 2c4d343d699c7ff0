"""The forecast calls that the estimator and its distilled student share."""

from typing import Any, Generic, Self, TypeVar

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator, RegressorMixin
from sklearn.utils import Tags
from sklearn.utils.validation import check_is_fitted

from tfmjax.distribution import QuantileDistribution
from tfmjax.fit.forecaster import Forecaster

Fitted = TypeVar("Fitted", bound=Forecaster)


class QuantileRegressor(RegressorMixin, BaseEstimator, Generic[Fitted]):
    """If the fit had an `exposure`, each call takes one: values, one number, or a column's name."""

    fit_: Fitted

    def predict(self, X: Any, quantiles: ArrayLike | None = None, *, exposure: Any = None) -> np.ndarray:
        """The mean of each row's forecast; or, given levels in `quantiles`, what `predict_quantiles` gives."""
        if quantiles is not None:
            return self.predict_quantiles(X, quantiles, exposure=exposure)
        return self._fitted().mean(self.encode(X, exposure=exposure))

    def predict_quantiles(self, X: Any, levels: ArrayLike | None = None, *, exposure: Any = None) -> np.ndarray:
        """`[rows, levels]` in the order asked, or `[rows]` for one bare level. By default, the 999 levels k/1000."""
        x = self.encode(X, exposure=exposure)
        return self.fit_.quantiles(x) if levels is None else self.fit_.ppf(x, levels)

    def predict_interval(self, X: Any, coverage: float = 0.9, *, exposure: Any = None) -> np.ndarray:
        """`[rows, 2]`: the ends of the central interval that holds the outcome with probability `coverage`."""
        if not 0 < coverage < 1:
            raise ValueError(f"coverage must lie between 0 and 1, such as 0.9, not {coverage!r}.")
        return self.predict_quantiles(X, [(1 - coverage) / 2, (1 + coverage) / 2], exposure=exposure)

    def predict_distribution(self, X: Any, *, exposure: Any = None) -> QuantileDistribution:
        """The forecasts as one object, with moments, probabilities, samples and scores. It takes 8 kB a row."""
        return self._fitted().distribution(self.encode(X, exposure=exposure))

    def outside_training(self, X: Any, *, exposure: Any = None) -> np.ndarray:
        """`[rows]`: whether each lies outside the training data. A student refuses those rows."""
        return self._fitted().outside(self.encode(X, exposure=exposure))

    def encode(self, X: Any, *, exposure: Any = None) -> np.ndarray:
        """`[rows, features]`: the numbers that the model reads, with NaN for a gap and -1 for an unseen level."""
        return self._fitted().schema.encode(X, exposure)

    def _adopt(self, fit: Fitted) -> Self:
        self.fit_, self.n_features_in_ = fit, len(fit.schema.names)
        if fit.schema.named_columns:
            self.feature_names_in_ = np.array(fit.schema.names, object)
        elif hasattr(self, "feature_names_in_"):
            del self.feature_names_in_
        return self

    def _fitted(self) -> Fitted:
        if not hasattr(self, "fit_"):  # The full check takes longer than a student's forecast.
            check_is_fitted(self)
        return self.fit_

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = tags.input_tags.string = True
        return tags
