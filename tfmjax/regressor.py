"""The scikit-learn estimator."""

import dataclasses
import numbers
from typing import TYPE_CHECKING, Any, Self

import numpy as np
from sklearn.utils import check_random_state
from sklearn.utils.validation import column_or_1d

from tfmjax.checkpoint import Location
from tfmjax.estimator import QuantileRegressor
from tfmjax.fit import Fit, TableSettings, fit_table, joint, load_fit, save_fit, structure, updating
from tfmjax.fit.shapley import explanation
from tfmjax.ranges import Range
from tfmjax.recipe import RecipeSettings

if TYPE_CHECKING:
    from tfmjax.distilled import DistilledRegressor

Seed = int | np.random.Generator | None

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


class TFMRegressor(QuantileRegressor[Fit], _Parameters):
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

    def fit(
        self, X: Any, y: Any, sample_weight: Any = None, *, groups: Any = None, time: Any = None, exposure: Any = None
    ) -> Self:
        """Does all the work that depends on the training rows.

        Args:
            X: The features.
            y: A finite number for each row.
            sample_weight: Each row's precision: weight 4 means half the noise, not four copies.
            groups: A label for each row, or a column's name. Intervals are then calibrated for new groups.
            time: A number or date for each row, or a column's name. Intervals are then calibrated for later rows.
            exposure: A number for each row, or a column's name: the years, people or like to which a count or an
                amount is proportional. Forecasts then take one too.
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
        return self._adopt(
            fit_table(X, y, settings, recipe, sample_weight=sample_weight, groups=groups, time=time, exposure=exposure)
        )

    def update(
        self, X: Any, y: Any, sample_weight: Any = None, *, groups: Any = None, time: Any = None, exposure: Any = None
    ) -> Self:
        """Adds training rows, and keeps what the fit has learned. The arguments are those of `fit`."""
        given = {"sample_weight": sample_weight, "groups": groups, "time": time, "exposure": exposure}
        return self._adopt(updating.update(self._fitted(), X, y, **given))

    def sample_joint(
        self,
        X: Any,
        n: int = 1,
        *,
        groups: Any = None,
        time: Any = None,
        exposure: Any = None,
        random_state: Seed = None,
    ) -> np.ndarray:
        """`[n, rows]`: draws of all the rows' outcomes together. Each row keeps its own distribution.

        `groups` and `time` are needed only if the fit had them, and they are not among the columns.
        """
        Range(1, whole=True).check("n", n)
        return joint.sample_joint(
            self._fitted(), self._rows(X, groups, time, exposure), n, np.random.default_rng(random_state)
        )

    def predict_total(
        self, X: Any, by: Any = None, *, groups: Any = None, time: Any = None, exposure: Any = None
    ) -> joint.Totals:
        """The distribution of the rows' sum: one row for the whole, or one for each of its sorted `labels`.

        `by` holds a label for each row, or names a column.
        """
        return joint.totals(self._fitted(), self._rows(X, groups, time, exposure), joint.read_labels(self.fit_, X, by))

    def explain(self, X: Any, quantile: float | None = None, *, exposure: Any = None) -> Any:
        """A `shap.Explanation` of each row's mean, or of one of its quantiles, by the columns of `X`."""
        return explanation(self._fitted(), X, quantile, exposure)

    def embed(self, X: Any) -> np.ndarray:
        """`[rows, width]`: each row's last token in the transformer. A training row does not see its own target."""
        fit = self._fitted()
        return fit.ensemble.embed(fit.model_inputs(self.encode(X, exposure=fit.schema.exposure and 1)))

    def distil(self) -> "DistilledRegressor":
        """A small estimator with the same forecast calls and no training rows, for serving and for sharing."""
        from tfmjax.distil.training import distil
        from tfmjax.distilled import DistilledRegressor

        return DistilledRegressor()._adopt(distil(self._fitted()))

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
        self.fit_report_ = fit.report
        return super()._adopt(fit)

    def _rows(self, X: Any, groups: Any, time: Any, exposure: Any) -> joint.Rows:
        x = self.encode(X, exposure=exposure)
        return joint.Rows(x, *structure.read(self.fit_, X, x, groups, time))
