"""The spread search: scaling quantiles about their median."""

from collections.abc import Callable

import numpy as np

from tfmjax.inference.ensemble import widen
from tfmjax.recipe.gain import Gain, mean_brake
from tfmjax.recipe.settings import RecipeSettings
from tfmjax.scores import LEVELS, MEDIAN, WEIGHTS, weighted_scores

# (quantiles, y, spreads, pinned) -> CRPS and CRLS as [2, rows, spreads]
Rule = Callable[[np.ndarray, np.ndarray, np.ndarray, np.ndarray], np.ndarray]
_STEP = 0.025  # between the logs of neighbouring candidates


def rescale(quantiles: np.ndarray, spread: float, pinned: np.ndarray) -> np.ndarray:
    """Pinned quantiles, those on atoms, stay where they are, and no other passes them."""
    scaled = widen(quantiles, spread)
    if not pinned.any():
        return scaled
    floor = np.maximum.accumulate(np.where(pinned, quantiles, -np.inf), axis=1)
    ceiling = np.minimum.accumulate(np.where(pinned, quantiles, np.inf)[:, ::-1], axis=1)[:, ::-1]
    return np.clip(scaled, floor, ceiling)


def proper_rule(quantiles: np.ndarray, y: np.ndarray, spreads: np.ndarray, pinned: np.ndarray) -> np.ndarray:
    """Scores every spread from running sums over the quantiles, with one search for each.

    With `d` the quantiles and `u` the outcome, both less the median, a level's loss is `(t - [s d > u]) (u - s d)`.
    The sums ignore that a pinned quantile stops its neighbours, so the winner is scored again as it will be used.
    """
    median, weights = quantiles[:, MEDIAN], np.stack([WEIGHTS["crps"], WEIGHTS["crls"]])
    if spreads.tolist() == [1]:
        return weighted_scores(quantiles, y, weights).T[..., None]
    d, u = quantiles - median[:, None], (y - median)[:, None]
    below = np.array([np.searchsorted(row, outcome / spreads, "right") for row, outcome in zip(d, u, strict=True)])

    def total(terms: np.ndarray) -> np.ndarray:
        running = np.take_along_axis(terms.cumsum(axis=1), np.maximum(below - 1, 0), axis=1)
        return (terms @ (LEVELS - 1))[:, None] + running * (below > 0)

    if not pinned.any():
        return np.stack([u * total(each[None]) - spreads * total(each * d) for each in weights / 1000])
    fixed = np.where(pinned, (LEVELS - (d > u)) * (u - d), 0)
    frees = [np.where(pinned, 0, each) for each in weights / 1000]
    return (weights / 1000 @ fixed.T)[..., None] + [u * total(free) - spreads * total(free * d) for free in frees]


def candidate_spreads(least: float, most: float, step: float = _STEP) -> np.ndarray:
    """1, then the others in order. They are counted from 1, so that moving a limit moves no other candidate."""
    steps = np.arange(np.floor(np.log(least) / step), np.ceil(np.log(most) / step) + 1)
    return np.r_[1, np.clip(np.exp(step * steps[steps != 0]), least, most)]


def choose_spread(
    quantiles: np.ndarray, y: np.ndarray, pinned: np.ndarray, settings: RecipeSettings, rule: Rule = proper_rule
) -> tuple[float, dict[str, object]]:
    """Minimises CRPS plus `crls_weight` times CRLS, each over its value at spread 1."""
    spreads = candidate_spreads(settings.spread_min, settings.spread_max)
    # The gate is for scoring rules whose log term depends on the target's units. Ours does not.
    gated = settings.scale_gate is not None and bool(y.std() > settings.scale_gate)
    weights = np.array([1, 0 if gated else settings.crls_weight])

    def objective(scores: np.ndarray) -> np.ndarray:
        usual = scores[..., 0].mean(axis=1)
        return np.tensordot(weights / np.where(usual > 0, usual, np.inf), scores, axes=1)

    best = float(spreads[objective(rule(quantiles, y, spreads, pinned)).mean(axis=0).argmin()])
    rescaled = rescale(quantiles, best, pinned)
    both = [rule(forecast, y, np.ones(1), pinned) for forecast in (quantiles, rescaled)]
    gain = Gain.between(*objective(np.concatenate(both, axis=-1)).T)
    brake = gain.brake(settings.min_significance, narrows=best < 1)
    brake = brake or mean_brake(quantiles, rescaled, y, settings.min_significance)
    return 1.0 if brake else best, {"spread": best, "scale_gate_fired": gated} | gain.report(brake)
