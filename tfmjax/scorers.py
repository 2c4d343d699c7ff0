"""Scorers for `cross_val_score` and `GridSearchCV`. As is usual in scikit-learn they are negated: higher is better."""

import dataclasses
from collections.abc import Callable
from typing import Any

import numpy as np
from sklearn.pipeline import Pipeline
from sklearn.utils.metadata_routing import MetadataRequest

from tfmjax import scores
from tfmjax.tables.frames import as_target


def _quantiles(estimator: Any, X: Any) -> np.ndarray:
    """A pipeline or a search passes on `predict` and little else, so look inside it."""
    if hasattr(estimator, "best_estimator_"):
        return _quantiles(estimator.best_estimator_, X)
    if isinstance(estimator, Pipeline):
        return _quantiles(estimator[-1], estimator[:-1].transform(X) if len(estimator) > 1 else X)
    return estimator.predict_quantiles(X)


@dataclasses.dataclass(frozen=True)
class Scorer:
    """Minus the weighted mean of a score that takes each row's quantiles and outcome."""

    score: Callable[..., Any]

    def __call__(self, estimator: Any, X: Any, y: Any, sample_weight: Any = None) -> float:
        quantiles = _quantiles(estimator, X)
        per_row = self.score(quantiles, as_target(np.ma.ravel(y), len(quantiles)))
        return -float(np.average(per_row, weights=sample_weight))

    def get_metadata_routing(self) -> MetadataRequest:
        """Asks for the weights, which metadata routing would otherwise give to `fit` alone."""
        request = MetadataRequest(owner=type(self).__name__)
        request.score.add_request(param="sample_weight", alias=True)
        return request

    def _accept_sample_weight(self) -> bool:
        """What a search with several scorers asks of each, when metadata routing is off."""
        return True


crps_scorer = Scorer(scores.crps)
crls_scorer = Scorer(scores.crls)
