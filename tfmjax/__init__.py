"""A tabular foundation model for probabilistic regression.

from tfmjax import TFMRegressor

low, high = TFMRegressor().fit(X, y).predict_interval(X_new, coverage=0.9).T
"""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from tfmjax.distilled import DistilledRegressor
    from tfmjax.distribution import QuantileDistribution
    from tfmjax.regressor import TFMRegressor
    from tfmjax.scorers import crls_scorer, crps_scorer

__all__ = ["DistilledRegressor", "QuantileDistribution", "TFMRegressor", "crls_scorer", "crps_scorer"]

_HOMES = {
    "DistilledRegressor": "distilled",
    "QuantileDistribution": "distribution",
    "TFMRegressor": "regressor",
    "crls_scorer": "scorers",
    "crps_scorer": "scorers",
}


def __getattr__(name: str) -> Any:
    """Imports on first use, so that `tfmjax.scores` and the commands do not wait for scikit-learn and Orbax."""
    if name not in _HOMES:
        raise AttributeError(f"module 'tfmjax' has no attribute {name!r}")
    return getattr(importlib.import_module(f"tfmjax.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})
