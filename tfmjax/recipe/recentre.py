"""Re-centring: moving a forecast towards the target of a very close training row."""

import itertools
from typing import NamedTuple

import numpy as np

from tfmjax.inference import TrainingRows
from tfmjax.inference.rows import DuplicateGroups
from tfmjax.inference.units import Units
from tfmjax.recipe.gain import Gain
from tfmjax.recipe.settings import RecipeSettings
from tfmjax.scores import MEDIAN, crps

_RADII = (0.01, 0.03, 0.1)  # as shares of the distance between two random rows
_PULLS = (0.25, 0.5, 1.0)
_MISSING_CODE = -2  # -1 is a category that the fit never saw


class Neighbours(NamedTuple):
    """Each query's nearest training row. The distance is infinite if none is very close."""

    distance: np.ndarray
    y: np.ndarray


class NeighbourIndex:
    """Rows are close only if they agree on every category. Equal rows count as one, with their mean target."""

    def __init__(self, rows: TrainingRows) -> None:
        from scipy.spatial import KDTree

        self._categorical, self._units = rows.categorical, Units.of(rows.x[:, ~rows.categorical])
        self._typical = np.sqrt(2 * self._numbers(rows.x).var(axis=0).sum()) or 1.0
        duplicates = DuplicateGroups.of(rows.x)
        self._y = np.append(duplicates.pool(rows)[1], 0)  # The tree answers one past the last row if none is close.
        self._tree = KDTree(self._coordinates(rows.x[duplicates.first]))

    def _numbers(self, x: np.ndarray) -> np.ndarray:
        return np.arcsinh(np.nan_to_num(self._units.standardise(x[:, ~self._categorical])))

    def _coordinates(self, x: np.ndarray) -> np.ndarray:
        codes = np.nan_to_num(x[:, self._categorical], nan=_MISSING_CODE)
        return np.column_stack([self._numbers(x) / self._typical, codes, np.zeros(len(x))])

    def nearest(self, x: np.ndarray) -> Neighbours:
        distance, index = self._tree.query(self._coordinates(x), distance_upper_bound=_RADII[-1])
        return Neighbours(distance, self._y[index])


class Recentring(NamedTuple):
    radius: float = 0.0
    pull: float = 0.0

    def shifts(self, quantiles: np.ndarray, neighbours: Neighbours) -> np.ndarray:
        return np.where(neighbours.distance < self.radius, self.pull * (neighbours.y - quantiles[:, MEDIAN]), 0)


def choose_recentring(
    quantiles: np.ndarray, y: np.ndarray, neighbours: Neighbours, settings: RecipeSettings
) -> tuple[Recentring, dict[str, object]]:
    """The radius and pull that lower CRPS most; of equals, the most cautious."""
    before = crps(quantiles, y)

    def gain_of(option: Recentring) -> Gain:
        shifts, after = option.shifts(quantiles, neighbours), before.copy()
        if (moved := shifts != 0).any():
            after[moved] = crps(quantiles[moved], (y - shifts)[moved])
        return Gain.between(before, after)

    gains = {option: gain_of(option) for option in itertools.starmap(Recentring, itertools.product(_RADII, _PULLS))}
    best, gain = max(gains.items(), key=lambda entry: entry[1].share)
    # A gain this good means that the held-out rows have near copies in training, which new rows may well not have.
    brake = "overfit" if gain.share > settings.max_validation_gain else gain.brake(settings.min_significance)
    tried = {"close_rows": int((neighbours.distance < best.radius).sum()), **best._asdict()}
    return Recentring() if brake else best, tried | gain.report(brake)
