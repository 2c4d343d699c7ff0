"""Scorers for `cross_val_score` and `GridSearchCV`. As is usual in scikit-learn they are negated: higher is better."""

from typing import Any

import numpy as np
from sklearn.pipeline import Pipeline

from tfmjax import scores


def _quantiles(estimator: Any, X: Any) -> np.ndarray:
    """A pipeline or a search passes on `predict` and little else, so look inside it."""
    if hasattr(estimator, "best_estimator_"):
        return _quantiles(estimator.best_estimator_, X)
    if isinstance(estimator, Pipeline):
        return _quantiles(estimator[-1], estimator[:-1].transform(X) if len(estimator) > 1 else X)
    return estimator.predict_quantiles(X)


def _negated_mean(score: Any, estimator: Any, X: Any, y: Any, sample_weight: Any) -> float:
    per_row = score(_quantiles(estimator, X), np.asarray(y, np.float64).ravel())
    return -float(np.average(per_row, weights=sample_weight))


def crps_scorer(estimator: Any, X: Any, y: Any, sample_weight: Any = None) -> float:
    """Minus the mean CRPS."""
    return _negated_mean(scores.crps, estimator, X, y, sample_weight)


def crls_scorer(estimator: Any, X: Any, y: Any, sample_weight: Any = None) -> float:
    """Minus the mean CRLS."""
    return _negated_mean(scores.crls, estimator, X, y, sample_weight)
