"""The estimator around a distilled student."""

from typing import Any, NoReturn, Self

from tfmjax.checkpoint import Location
from tfmjax.distil.student import KIND, Student
from tfmjax.estimator import QuantileRegressor
from tfmjax.fit.storage import read_folder


class DistilledRegressor(QuantileRegressor[Student]):
    """A small network that gives nearly the forecasts of a `TFMRegressor`, far sooner, and holds no training rows.

    It comes from `TFMRegressor.distil` or from `load`.
    """

    def fit(self, X: Any, y: Any) -> NoReturn:
        raise TypeError("A student learns from a fitted model: use TFMRegressor().fit(X, y).distil().")

    @property
    def fit_report_(self) -> dict[str, Any]:
        """Its CRPS over its teacher's, and its coverage, on rows that neither had seen."""
        return self._fitted().report

    def save(self, path: Location) -> None:
        """Writes the student to a folder. Only an earlier fit or student is ever replaced."""
        self._fitted().save(path)

    @classmethod
    def load(cls, path: Location) -> Self:
        """Reads what `save` or `tfmjax predict --distil --save` wrote."""
        return cls()._adopt(read_folder(path, {KIND: Student.from_tree}))

    def export(self, path: Location) -> None:
        """Writes a StableHLO program for `jax.export.deserialize`: from what `encode` gives, to `[rows, 999]`."""
        self._fitted().export(path)
