"""Recalibration: answering each level with the model's quantile at the level that held-out outcomes put there."""

import numpy as np
from scipy.special import ndtr, ndtri

from tfmjax.distribution import QuantileDistribution
from tfmjax.recipe.gain import Gain, mean_brake
from tfmjax.recipe.settings import RecipeSettings
from tfmjax.scores import LEVELS, crls, crps, pit_within

_ANCHORS = np.array([0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 0.75, 0.9, 0.95, 0.975, 0.99])
_SIZES = np.geomspace(0.02, 2, 21)
_LEAST_TAIL_ROWS = 3
_DRAWS = 50
_MOST_COST = 0.005  # of CRPS or CRLS, for intervals that hold


def _prior(left: np.ndarray, right: np.ndarray) -> np.ndarray:
    """Miscalibration is a shift and a stretch of the normal scores, plus a smooth bend."""
    return 1 / 8 + np.outer(left, right) / 4 + np.exp(-(np.subtract.outer(left, right) ** 2) / 3) / 2


def relevel(quantiles: np.ndarray, levels: np.ndarray) -> np.ndarray:
    return QuantileDistribution(quantiles).ppf(levels)


def choose_levels(
    quantiles: np.ndarray, y: np.ndarray, settings: RecipeSettings
) -> tuple[np.ndarray | None, dict[str, object]]:
    """The posterior mean of the shift in normal scores, under a prior whose size the held-out rows choose.

    An empirical quantile's variance falls with the number of rows, so few rows move the levels little.
    """
    anchors = _ANCHORS[len(y) * np.minimum(_ANCHORS, _ANCHORS[::-1]) >= min(_LEAST_TAIL_ROWS, len(y) / 2)]
    z = ndtri(anchors)
    # An outcome on an atom counts evenly across its levels. One random level would pass its luck off as evidence.
    pit = pit_within(quantiles, y, np.random.default_rng(0).random((_DRAWS, len(y))))
    shift = ndtri(np.clip(np.quantile(pit, anchors), 1e-4, 1 - 1e-4)) - z
    density = np.exp(-(z**2) / 2) / np.sqrt(2 * np.pi)
    noise = (np.minimum.outer(anchors, anchors) - np.outer(anchors, anchors)) / np.outer(density, density) / len(y)

    def deviance(size: float) -> float:
        covariance = noise + size**2 * _prior(z, z)
        return shift @ np.linalg.solve(covariance, shift) + np.linalg.slogdet(covariance)[1]

    size = min(_SIZES, key=deviance)
    scores = ndtri(LEVELS)
    moved = scores + size**2 * _prior(scores, z) @ np.linalg.solve(noise + size**2 * _prior(z, z), shift)
    levels = ndtr(np.clip(np.sort(moved), -5, 5))
    mended = relevel(quantiles, levels)
    shares = [Gain.between(score(quantiles, y), score(mended, y)).share for score in (crps, crls)]
    # The step is for coverage, so the evidence is that of miscalibration, and the scores must merely not suffer.
    gain = Gain(shares[0], float(np.sqrt(max(deviance(0) - deviance(size), 0))))
    narrows = bool(levels[949] - levels[49] < 0.9)
    brake = gain._replace(share=min(shares) + _MOST_COST).brake(settings.min_significance, narrows=narrows)
    brake = brake or mean_brake(quantiles, mended, y, settings.min_significance)
    return None if brake else levels, {"interval_90": levels[[49, 949]].tolist()} | gain.report(brake)
