"""The scikit-learn estimator."""

import dataclasses
import numbers
from collections.abc import Callable
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator, RegressorMixin
from sklearn.utils import Tags, check_random_state
from sklearn.utils.validation import check_is_fitted, column_or_1d

from tfmjax.checkpoint import Location
from tfmjax.distribution import QuantileDistribution
from tfmjax.fit import Fit, TableSettings, fit_table, load_fit, save_fit
from tfmjax.recipe import RecipeSettings

# scikit-learn reads parameters off the constructor's signature. Generating it keeps each default in one place.
_Parameters: Any = dataclasses.make_dataclass(
    "TFMRegressor",
    [
        (field.name, field.type, dataclasses.field(default=field.default))
        for field in dataclasses.fields(TableSettings) + dataclasses.fields(RecipeSettings)
    ],
    kw_only=True,
    eq=False,
    repr=False,
)


class TFMRegressor(RegressorMixin, BaseEstimator, _Parameters):
    """Forecasts the whole distribution of a numeric target, as 999 quantiles for each row.

    `X` is a NumPy array, or a pandas or Polars frame with numbers, strings, categories, booleans, dates and gaps.
    The keyword arguments are the fields of `tfmjax.fit.TableSettings` (checkpoint, bounds, text_model, ...) and
    of `tfmjax.recipe.RecipeSettings` (recipe, finetune_steps, random_state, ...), which describe them.

    Attributes:
        fit_report_: How each column was read, what was set aside, and what each step of the recipe tried and kept.
        feature_importances_: Each column's share of the rise in held-out CRPS when it is shuffled.
        n_features_in_: The number of columns seen in `fit`.
        feature_names_in_: Their names, if they had any.
    """

    def fit(self, X: Any, y: Any, sample_weight: Any = None, *, groups: Any = None, time: Any = None) -> Self:
        """Does all the work that depends on the training rows.

        Args:
            X: The features.
            y: A finite number for each row.
            sample_weight: Each row's precision or exposure: weight 4 means half the noise, not four copies.
            groups: A label for each row, or a column's name. Intervals are then calibrated for new groups.
            time: A number or date for each row, or a column's name. Intervals are then calibrated on the latest rows.
        """
        if y is None:
            raise ValueError("TFMRegressor requires y to be passed, but the target y is None.")
        if np.asarray(y, object).ndim == 2:
            y = column_or_1d(y.tolist() if np.ma.is_masked(y) else y, warn=True)
        parameters = self.get_params()
        if not isinstance(self.random_state, numbers.Integral):
            parameters["random_state"] = check_random_state(self.random_state).randint(2**31 - 1)
        recipe = RecipeSettings(**{each.name: parameters.pop(each.name) for each in dataclasses.fields(RecipeSettings)})
        settings = TableSettings(**parameters)
        return self._adopt(fit_table(X, y, settings, recipe, sample_weight=sample_weight, groups=groups, time=time))

    def predict(self, X: Any, quantiles: ArrayLike | None = None) -> np.ndarray:
        """The mean of each row's forecast; or, given levels in `quantiles`, what `predict_quantiles` gives."""
        if quantiles is not None:
            return self.predict_quantiles(X, quantiles)
        return self._summarise(X, lambda forecast: forecast.mean())

    def predict_quantiles(self, X: Any, levels: ArrayLike | None = None) -> np.ndarray:
        """`[rows, levels]` in the order asked, or `[rows]` for one bare level. By default, the 999 levels k/1000."""
        if levels is None:
            return self._summarise(X, lambda forecast: forecast.quantiles)
        return self._summarise(X, lambda forecast: forecast.ppf(levels))

    def predict_interval(self, X: Any, coverage: float = 0.9) -> np.ndarray:
        """`[rows, 2]`: the ends of the central interval that holds the outcome with probability `coverage`."""
        if not 0 < coverage < 1:
            raise ValueError(f"coverage must lie between 0 and 1, such as 0.9, not {coverage!r}.")
        return self.predict_quantiles(X, [(1 - coverage) / 2, (1 + coverage) / 2])

    def predict_distribution(self, X: Any) -> QuantileDistribution:
        """The forecasts as one object, with moments, probabilities, samples and scores. It takes 8 kB a row."""
        fit = self._fitted()
        return fit.distribution(fit.encode(X))

    def outside_training(self, X: Any) -> np.ndarray:
        """`[rows]`: whether each has a number beyond the training range, an unseen level, or a gap where none was."""
        fit = self._fitted()
        return fit.outside(fit.encode(X))

    @property
    def feature_importances_(self) -> np.ndarray:
        """Computed on first use, at the cost of one more fit of the bare model."""
        importances = self._fitted().held_out_importances
        if importances is None:
            raise AttributeError("feature_importances_ needs held-out rows, and the table is too small to spare any.")
        return importances

    def save(self, path: Location) -> None:
        """Writes the fit, with its weights and training rows, to a folder. Only an earlier fit is ever replaced."""
        save_fit(path, self._fitted())

    @classmethod
    def load(cls, path: Location) -> Self:
        """Reads what `save` or `tfmjax predict --save` wrote."""
        fit = load_fit(path)
        return cls(**vars(fit.settings), **vars(fit.recipe))._adopt(fit)

    def _adopt(self, fit: Fit) -> Self:
        self.fit_ = fit
        self.fit_report_ = fit.report
        self.n_features_in_ = len(fit.encoder.names_)
        if fit.named_columns:
            self.feature_names_in_ = np.array(fit.encoder.names_, object)
        elif hasattr(self, "feature_names_in_"):
            del self.feature_names_in_
        return self

    def _summarise(self, X: Any, summary: Callable[[QuantileDistribution], np.ndarray]) -> np.ndarray:
        fit = self._fitted()
        return fit.summarise(fit.encode(X), summary)

    def _fitted(self) -> Fit:
        check_is_fitted(self)
        return self.fit_

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = tags.input_tags.string = True
        return tags
