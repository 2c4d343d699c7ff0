import numpy as np
import pytest
import sklearn
from sklearn.base import BaseEstimator
from sklearn.model_selection import GridSearchCV, cross_validate

from tfmjax import crls_scorer, crps_scorer

Y, WEIGHTS, FOLDS = np.array([0.0, 0, 1, 5]), np.array([1.0, 1, 3, 1]), [([0, 1], [2, 3])]


class AlwaysZero(BaseEstimator):
    """Its CRPS is the outcome's size."""

    def fit(self, X, y, sample_weight=None):
        return self

    def predict_quantiles(self, X):
        return np.zeros((len(X), 999))


def test_routed_weights_reach_the_scorer():
    with sklearn.config_context(enable_metadata_routing=True):
        model = AlwaysZero().set_fit_request(sample_weight=True)
        result = cross_validate(model, Y[:, None], Y, cv=FOLDS, scoring=crps_scorer, params={"sample_weight": WEIGHTS})
    assert result["test_score"] == pytest.approx([-2], rel=0.01)


def test_a_search_passes_its_weights_to_several_scorers():
    search = GridSearchCV(AlwaysZero(), {}, cv=FOLDS, scoring={"crps": crps_scorer, "crls": crls_scorer}, refit=False)
    assert search.fit(Y[:, None], Y, sample_weight=WEIGHTS).cv_results_["mean_test_crps"] == pytest.approx(
        [-2], rel=0.01
    )
