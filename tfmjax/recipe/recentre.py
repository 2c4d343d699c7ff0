"""Re-centring: moving a forecast towards the target of a very close training row."""

import itertools
from typing import NamedTuple

import numpy as np

from tfmjax.inference import TrainingRows
from tfmjax.inference.units import Units
from tfmjax.recipe.gain import Gain
from tfmjax.recipe.settings import RecipeSettings
from tfmjax.scores import LEVELS, crps

_RADII = (0.01, 0.03, 0.1)  # as shares of the distance between two random rows
_PULLS = (0.25, 0.5, 1.0)
MEDIAN = len(LEVELS) // 2


class Neighbours(NamedTuple):
    """Each query's nearest training row. The distance is infinite if none is very close."""

    distance: np.ndarray
    y: np.ndarray


class NeighbourIndex:
    def __init__(self, rows: TrainingRows) -> None:
        from scipy.spatial import KDTree

        self._units, self._y = Units.of(rows.x), np.append(rows.y, 0)
        places = self._places(rows.x)
        self._typical = np.sqrt(2 * places.var(axis=0).sum()) or 1.0
        self._tree = KDTree(places)

    def _places(self, x: np.ndarray) -> np.ndarray:
        return np.pad(np.arcsinh(np.nan_to_num(self._units.standardise(x))), ((0, 0), (0, 1)))

    def nearest(self, x: np.ndarray) -> Neighbours:
        distance, index = self._tree.query(self._places(x), distance_upper_bound=_RADII[-1] * self._typical)
        return Neighbours(distance / self._typical, self._y[index])


class Recentring(NamedTuple):
    radius: float = 0.0
    pull: float = 0.0

    def shifts(self, quantiles: np.ndarray, neighbours: Neighbours) -> np.ndarray:
        return np.where(neighbours.distance < self.radius, self.pull * (neighbours.y - quantiles[:, MEDIAN]), 0)


def choose_recentring(
    quantiles: np.ndarray, y: np.ndarray, neighbours: Neighbours, settings: RecipeSettings
) -> tuple[Recentring, dict[str, object]]:
    candidates = [Recentring(*pair) for pair in itertools.product(_RADII, _PULLS)]
    before = crps(quantiles, y)
    gains = [Gain.between(before, crps(quantiles, y - option.shifts(quantiles, neighbours))) for option in candidates]
    gain, best = max(zip(gains, candidates, strict=True))
    # A gain this good means that the held-out rows have near copies in training, which new rows may well not have.
    brake = "overfit" if gain.share > settings.max_validation_gain else gain.brake(settings.min_significance)
    tried = {"close_rows": int((neighbours.distance < best.radius).sum()), **best._asdict()}
    return Recentring() if brake else best, tried | gain.report(brake)
