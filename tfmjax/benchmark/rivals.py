"""Other probabilistic regressors, each behind `fit(frame, y)` and `predict_quantiles(frame)`.

Their libraries load on first use, and the tree models run on one thread: to use more cores, run more shards.
"""

from typing import Self

import numpy as np
import pandas as pd
from scipy import interpolate, special
from sklearn.base import BaseEstimator
from sklearn.model_selection import train_test_split
from sklearn.tree import DecisionTreeRegressor

from tfmjax.scores import LEVELS

PERCENTILES = LEVELS[9::10]


class Rival(BaseEstimator):
    """Prepares a frame as ScoringBench does: label codes, and the training rows' median or mode in each gap."""

    library = "numpy"

    def fit(self, frame: pd.DataFrame, y: np.ndarray) -> Self:
        self.levels_ = {
            name: pd.Index(sorted(column.dropna().astype(str).unique()))
            for name, column in frame.items()
            if not pd.api.types.is_numeric_dtype(column)
        }
        codes = self._codes(frame)
        typical = {
            name: column.mode().min() if name in self.levels_ else column.dropna().median()
            for name, column in codes.items()
        }
        self.fill_ = pd.Series(typical, dtype=float).fillna(0.0)
        self._fit(codes.fillna(self.fill_).to_numpy(), np.asarray(y, float))
        return self

    def predict_quantiles(self, frame: pd.DataFrame) -> np.ndarray:
        """Quantiles at levels k/1000, of shape [rows, 999]."""
        return self._quantiles(self._codes(frame).fillna(self.fill_).to_numpy())

    def _codes(self, frame: pd.DataFrame) -> pd.DataFrame:
        """Numbers throughout, with NaN for a missing or infinite cell and for a level not seen in training."""
        columns = {}
        for name, column in frame.items():
            if name in self.levels_:
                codes = self.levels_[name].get_indexer(column.astype(str))
                columns[name] = np.where(codes < 0, np.nan, codes)
            else:
                values = column.to_numpy(float, na_value=np.nan)
                columns[name] = np.where(np.isfinite(values), values, np.nan)
        return pd.DataFrame(columns)

    def _fit(self, x: np.ndarray, y: np.ndarray) -> None:
        raise NotImplementedError

    def _quantiles(self, x: np.ndarray) -> np.ndarray:
        raise NotImplementedError


class Marginal(Rival):
    """The training targets' own quantiles, whatever the features say: the floor that any model must clear."""

    def _fit(self, x: np.ndarray, y: np.ndarray) -> None:
        self.quantiles_ = np.quantile(y, LEVELS, method="inverted_cdf")

    def _quantiles(self, x: np.ndarray) -> np.ndarray:
        return np.tile(self.quantiles_, (len(x), 1))


class Forest(Rival):
    """A quantile regression forest."""

    library = "quantile_forest"

    def __init__(self, trees: int = 200, random_state: int = 0) -> None:
        self.trees = trees
        self.random_state = random_state

    def _fit(self, x: np.ndarray, y: np.ndarray) -> None:
        from quantile_forest import RandomForestQuantileRegressor

        self.model_ = RandomForestQuantileRegressor(self.trees, random_state=self.random_state).fit(x, y)

    def _quantiles(self, x: np.ndarray) -> np.ndarray:
        return self.model_.predict(x, list(LEVELS))


class _CatBoost(Rival):
    library = "catboost"

    def __init__(self, iterations: int = 1000, random_state: int = 0) -> None:
        self.iterations = iterations
        self.random_state = random_state

    def _boost(self, x: np.ndarray, y: np.ndarray, loss: str) -> None:
        from catboost import CatBoostRegressor

        self.model_ = CatBoostRegressor(
            self.iterations,
            loss_function=loss,
            random_seed=self.random_state,
            thread_count=1,
            verbose=0,
            allow_writing_files=False,
        ).fit(x, y)


class QuantileCatBoost(_CatBoost):
    """CatBoost fitted to 99 quantiles at once."""

    def _fit(self, x: np.ndarray, y: np.ndarray) -> None:
        self._boost(x, y, "MultiQuantile:alpha=" + ",".join(f"{level:.2f}" for level in PERCENTILES))

    def _quantiles(self, x: np.ndarray) -> np.ndarray:
        return from_percentiles(self.model_.predict(x, thread_count=1))


class ConformalCatBoost(_CatBoost):
    """CatBoost's mean, plus the quantiles of its residuals on a fifth of the rows that it did not fit."""

    def _fit(self, x: np.ndarray, y: np.ndarray) -> None:
        x, held_out_x, y, held_out_y = train_test_split(x, y, test_size=0.2, random_state=self.random_state)
        self._boost(x, y, "RMSE")
        # Level t reads the residual of rank t(n + 1), as split conformal prediction does.
        self.offsets_ = np.quantile(
            held_out_y - self.model_.predict(held_out_x, thread_count=1), LEVELS, method="weibull"
        )

    def _quantiles(self, x: np.ndarray) -> np.ndarray:
        return self.model_.predict(x, thread_count=1)[:, None] + self.offsets_


class NGBoost(Rival):
    """Natural gradient boosting of a normal distribution."""

    library = "ngboost"

    def __init__(self, iterations: int = 500, random_state: int = 0) -> None:
        self.iterations = iterations
        self.random_state = random_state

    def _fit(self, x: np.ndarray, y: np.ndarray) -> None:
        from ngboost import NGBRegressor

        # Its line search stops at an absolute tolerance, so the target's units would otherwise matter.
        self.centre_, self.scale_ = y.mean(), y.std() or 1.0
        self.model_ = NGBRegressor(
            Base=DecisionTreeRegressor(max_depth=3, random_state=self.random_state),
            n_estimators=self.iterations,
            random_state=self.random_state,
            verbose=False,
        ).fit(x, (y - self.centre_) / self.scale_)

    def _quantiles(self, x: np.ndarray) -> np.ndarray:
        normal = self.model_.pred_dist(x).params
        return self.centre_ + self.scale_ * (normal["loc"][:, None] + normal["scale"][:, None] * special.ndtri(LEVELS))


class TabICL(Rival):
    """The TabICL foundation model, which downloads its own weights."""

    library = "tabicl"

    def __init__(self, checkpoint_version: str = "tabicl-regressor-v2-20260212.ckpt", random_state: int = 0) -> None:
        self.checkpoint_version = checkpoint_version
        self.random_state = random_state

    def _fit(self, x: np.ndarray, y: np.ndarray) -> None:
        from tabicl import TabICLRegressor

        self.model_ = TabICLRegressor(**self.get_params()).fit(x, y)

    def _quantiles(self, x: np.ndarray) -> np.ndarray:
        return self.model_.predict(x, output_type="quantiles", alphas=list(LEVELS))


def from_percentiles(percentiles: np.ndarray) -> np.ndarray:
    """999 quantiles from 99, sorted and then joined linearly in normal scores, so that a normal comes out exact."""
    line = interpolate.make_interp_spline(special.ndtri(PERCENTILES), np.sort(percentiles, axis=1), k=1, axis=1)
    return np.maximum.accumulate(line(special.ndtri(LEVELS)), axis=1)
