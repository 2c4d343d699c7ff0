"""Other probabilistic regressors, each behind `fit(frame, y)` and `predict_quantiles(frame)`.

Their libraries load on first use, and the tree models run on one thread: to use more cores, run more shards.
"""

from typing import Any, Self

import numpy as np
import pandas as pd
from scipy import interpolate, special
from sklearn.base import BaseEstimator
from sklearn.model_selection import KFold, train_test_split
from sklearn.tree import DecisionTreeRegressor

from tfmjax.benchmark.protocol import Protocol
from tfmjax.scores import LEVELS
from tfmjax.tables import TableEncoder

PERCENTILES = LEVELS[9::10]
_THREE_LEVELS = np.array([0.1, 0.5, 0.9])
# Of the mean absolute residual. Quantiles that cross or touch would make a score infinite.
_SMALLEST_SPREAD = 0.05


class Rival(BaseEstimator):
    """Prepares a frame as label codes, with the training rows' median or mode in each gap.

    For a rival that takes `categories`, gaps and unseen levels in a categorical column form a level of their own.
    """

    library = "numpy"
    categories = False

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
        self.categorical_ = [index for index, name in enumerate(codes) if self.categories and name in self.levels_]
        typical |= dict.fromkeys(codes.columns[self.categorical_], -1)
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

    def __init__(self, iterations: int = 1000, random_state: int = 0, categories: bool = True) -> None:
        self.iterations = iterations
        self.random_state = random_state
        self.categories = categories

    def _pool(self, x: np.ndarray, y: np.ndarray | None = None) -> Any:
        from catboost import Pool

        frame = pd.DataFrame(x).astype(dict.fromkeys(self.categorical_, int))
        return Pool(frame, y, cat_features=self.categorical_, thread_count=1)

    def _boost(self, x: np.ndarray, y: np.ndarray, loss: str, validation: Any = None, **settings: Any) -> Any:
        from catboost import CatBoostRegressor

        return CatBoostRegressor(
            self.iterations,
            loss_function=loss,
            random_seed=self.random_state,
            thread_count=1,
            verbose=0,
            allow_writing_files=False,
            **settings,
        ).fit(self._pool(x, y), eval_set=validation)

    def _predict(self, model: Any, x: np.ndarray) -> np.ndarray:
        return model.predict(self._pool(x), thread_count=1)


class QuantileCatBoost(_CatBoost):
    """CatBoost fitted to 99 quantiles at once."""

    def _fit(self, x: np.ndarray, y: np.ndarray) -> None:
        self.model_ = self._boost(x, y, _quantile_loss(PERCENTILES))

    def _quantiles(self, x: np.ndarray) -> np.ndarray:
        return from_percentiles(self._predict(self.model_, x))


class ConformalCatBoost(_CatBoost):
    """CatBoost's mean, plus the quantiles of its residuals on a fifth of the rows that it did not fit."""

    def _fit(self, x: np.ndarray, y: np.ndarray) -> None:
        x, held_out_x, y, held_out_y = train_test_split(x, y, test_size=0.2, random_state=self.random_state)
        self.model_ = self._boost(x, y, "RMSE")
        self.offsets_ = _conformal_quantiles(held_out_y - self._predict(self.model_, held_out_x))

    def _quantiles(self, x: np.ndarray) -> np.ndarray:
        return self._predict(self.model_, x)[:, None] + self.offsets_


class TunedCatBoost(_CatBoost):
    """CatBoost with early stopping and a search over depths, under conformalised quantile regression.

    Five cross-validated models give the mean, and five more the 0.1, 0.5 and 0.9 quantiles of its residuals. A row's
    conformity score is its distance from that median over the distance to the outer quantile on its side, which is
    CQR-m of Sesia and Candès (2020). Scores come from the models that did not train on the row.
    """

    FOLDS = 5
    DEPTHS = (4, 6, 8)
    # The spread is a noisier and simpler function than the mean.
    RESIDUAL_DEPTH = 4
    LEARNING_RATE = 0.08
    PATIENCE = 50

    def _fit(self, x: np.ndarray, y: np.ndarray) -> None:
        first, *others = folds = list(KFold(self.FOLDS, shuffle=True, random_state=self.random_state).split(x))

        def boost(target: np.ndarray, loss: str, depth: int, train: np.ndarray, held_out: np.ndarray) -> Any:
            settings = {"depth": depth, "learning_rate": self.LEARNING_RATE, "early_stopping_rounds": self.PATIENCE}
            return self._boost(x[train], target[train], loss, self._pool(x[held_out], target[held_out]), **settings)

        def out_of_fold(models: list[Any]) -> np.ndarray:
            parts = [self._predict(model, x[held_out]) for model, (_, held_out) in zip(models, folds, strict=True)]
            return np.concatenate(parts)[np.argsort(np.concatenate([held_out for _, held_out in folds]))]

        tried = {depth: boost(y, "RMSE", depth, *first) for depth in self.DEPTHS}
        self.depth_ = min(tried, key=lambda depth: tried[depth].best_score_["validation"]["RMSE"])
        self.means_ = [tried[self.depth_], *(boost(y, "RMSE", self.depth_, *fold) for fold in others)]
        residuals = y - out_of_fold(self.means_)
        self.unit_ = np.abs(residuals).mean()
        residuals /= self.unit_
        loss = _quantile_loss(_THREE_LEVELS)
        self.spreads_ = [boost(residuals, loss, self.RESIDUAL_DEPTH, *fold) for fold in folds]
        self.scores_ = _conformity_quantiles(residuals, out_of_fold(self.spreads_), _SMALLEST_SPREAD)

    def _quantiles(self, x: np.ndarray) -> np.ndarray:
        mean, quantiles = (
            np.mean([self._predict(model, x) for model in models], axis=0) for models in (self.means_, self.spreads_)
        )
        return mean[:, None] + self.unit_ * _conformalised(quantiles, self.scores_, _SMALLEST_SPREAD)


class BoostedQuantiles(_CatBoost):
    """CatBoost on three quantiles, conformalised (CQR-m) on the latest fifth of the rows or on a fifth of the groups.

    It is then fitted again on all rows. Dates become a trend, a season and a weekday, as they do for tfmjax.
    """

    def fit(self, frame: pd.DataFrame, y: np.ndarray, groups: Any = None, time: Any = None) -> Self:
        self.encoder_, y = TableEncoder().fit(frame), np.asarray(y, float)
        self.categorical_ = np.flatnonzero(self.encoder_.categorical_ & self.categories).tolist()
        x, loss, self.unit_ = self._encode(frame), _quantile_loss(_THREE_LEVELS), y.std() or 1.0
        train, held = Protocol(holdout=0.2, split_seed=self.random_state).split(len(y), 0, groups=groups, time=time)
        first = self._boost(
            x[train],
            y[train] / self.unit_,
            loss,
            self._pool(x[held], y[held] / self.unit_),
            learning_rate=0.08,
            early_stopping_rounds=50,
        )
        quantiles = self._predict(first, x[held])
        self.least_spread_ = _SMALLEST_SPREAD * np.abs(y[held] / self.unit_ - quantiles[:, 1]).mean() + 1e-12
        self.scores_ = _conformity_quantiles(y[held] / self.unit_, quantiles, self.least_spread_)
        self.model_ = type(first)(**first.get_params() | {"iterations": first.tree_count_}).fit(
            self._pool(x, y / self.unit_)
        )
        return self

    def predict_quantiles(self, frame: pd.DataFrame) -> np.ndarray:
        quantiles = self._predict(self.model_, self._encode(frame))
        return self.unit_ * _conformalised(quantiles, self.scores_, self.least_spread_)

    def _encode(self, frame: pd.DataFrame) -> np.ndarray:
        x = self.encoder_.transform(frame)
        return np.where(np.isnan(x) & self.encoder_.categorical_, -1, x)


def _median_and_spreads(quantiles: np.ndarray, least: float) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    low, median, high = np.hsplit(np.sort(quantiles), 3)
    return median, np.maximum(median - low, least), np.maximum(high - median, least)


def _conformity_quantiles(y: np.ndarray, quantiles: np.ndarray, least: float) -> np.ndarray:
    median, below, above = _median_and_spreads(quantiles, least)
    distances = y[:, None] - median
    return _conformal_quantiles(distances / np.where(distances < 0, below, above))


def _conformalised(quantiles: np.ndarray, scores: np.ndarray, least: float) -> np.ndarray:
    median, below, above = _median_and_spreads(quantiles, least)
    return median + scores * np.where(scores < 0, below, above)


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


def _quantile_loss(levels: np.ndarray) -> str:
    return "MultiQuantile:alpha=" + ",".join(f"{level:.2f}" for level in levels)


def _conformal_quantiles(scores: np.ndarray) -> np.ndarray:
    """Level t reads the score of rank t(n + 1), as split conformal prediction does."""
    return np.quantile(scores, LEVELS, method="weibull")


def from_percentiles(percentiles: np.ndarray) -> np.ndarray:
    """999 quantiles from 99, sorted and then joined linearly in normal scores, so that a normal comes out exact."""
    line = interpolate.make_interp_spline(special.ndtri(PERCENTILES), np.sort(percentiles, axis=1), k=1, axis=1)
    return np.maximum.accumulate(line(special.ndtri(LEVELS)), axis=1)
