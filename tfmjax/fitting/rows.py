"""The encoded training rows, and honest checks on a slice of them."""

import dataclasses
from typing import NamedTuple

import numpy as np

from tfmjax.model import Model
from tfmjax.recipe import Forecaster, RecipeSettings, fit_forecaster
from tfmjax.recipe.split import held_out_split
from tfmjax.scores import crps

_SHUFFLED_ROWS = 320
_FORECASTS_TO_SHUFFLE = 10_000
_MOST_REPEATS = 5


@dataclasses.dataclass(frozen=True)
class Rows:
    """What `fit_forecaster` takes."""

    x: np.ndarray
    categorical: np.ndarray
    y: np.ndarray
    sample_weight: np.ndarray | None = None
    groups: np.ndarray | None = None
    time: np.ndarray | None = None

    def take(self, index: np.ndarray) -> "Rows":
        per_row = {name: array for name, array in vars(self).items() if name != "categorical" and array is not None}
        return dataclasses.replace(self, **{name: array[index] for name, array in per_row.items()})

    def fit(self, model: Model, settings: RecipeSettings, progress: bool = False) -> Forecaster:
        return fit_forecaster(
            model,
            self.x,
            self.categorical,
            self.y,
            settings=settings,
            sample_weight=self.sample_weight,
            groups=self.groups,
            time=self.time,
            progress=progress,
        )

    def split(self, random_state: int) -> tuple[np.ndarray, np.ndarray]:
        return held_out_split(self.x, self.groups, self.time, random_state)


class Trial(NamedTuple):
    """A forecaster, and outcomes that it never saw."""

    forecaster: Forecaster
    x: np.ndarray
    y: np.ndarray

    def scores(self) -> np.ndarray:
        return crps(self.forecaster.quantiles(self.x), self.y)

    def crps(self) -> float:
        return float(self.scores().mean())

    def sample(self, size: int, seed: int) -> "Trial":
        index = np.sort(np.random.default_rng(seed).permutation(len(self.y))[:size])
        return self._replace(x=self.x[index], y=self.y[index])

    def importances(self, sources: np.ndarray, names: list[str], seed: int) -> np.ndarray:
        """Each column's share of the rise in CRPS that comes from shuffling it (Breiman, 2001).

        `sources` names the column behind each feature. A date's or a text's features are shuffled together.
        """
        trial, random = self.sample(_SHUFFLED_ROWS, seed), np.random.default_rng(seed)
        repeats = int(np.clip(_FORECASTS_TO_SHUFFLE // (len(trial.y) * len(names)), 1, _MOST_REPEATS))
        order = np.concatenate([random.permutation(len(trial.y)) for _ in range(repeats)])
        x, y = np.tile(trial.x, (repeats, 1)), np.tile(trial.y, repeats)
        intact, rises = trial.crps(), np.zeros(len(names))
        for position, name in enumerate(names):
            if (own := sources == name).any():
                shuffled = np.where(own, trial.x[order], x)
                rises[position] = max(Trial(self.forecaster, shuffled, y).crps() - intact, 0)
        return rises / (rises.sum() or 1)
