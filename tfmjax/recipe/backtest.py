"""What held-out times or groups teach: each scenario's share, and a spread that grows with the horizon."""

from typing import NamedTuple

import numpy as np

from tfmjax.inference.ensemble import widen
from tfmjax.inference.scenarios import Scenarios
from tfmjax.recipe.settings import RecipeSettings
from tfmjax.recipe.spread import candidate_spreads, proper_rule
from tfmjax.scores import crps

_CONVICTION = 8  # A scenario that scored 10% worse gets half the share.
_LEAST_SHARE = 0.03  # Less is not worth a forecast.
_HORIZON = 0.1  # in spans of the training times: where `spread` applies, and what an unknown horizon counts as
_GROWTHS, _USUAL_GROWTH = np.arange(1, 9) / 10, 0.2
_CAUTION = 0.1  # A few origins say little, so the search leans towards the usual growth and a spread of one.


class Origin(NamedTuple):
    """Forecasts of the rows after one origin, or of one fold's groups."""

    quantiles: dict[str, np.ndarray]  # by scenario
    y: np.ndarray
    horizons: np.ndarray


class Outlook(NamedTuple):
    shares: dict[str, float]
    spread: float
    growth: float

    def factors(self, horizons: np.ndarray) -> np.ndarray:
        """Never below one: a calm past is no promise of a calm future."""
        horizons = np.where(np.isfinite(horizons), np.maximum(horizons, 0), _HORIZON)
        return np.maximum(self.spread * ((1 + horizons / _HORIZON) / 2) ** self.growth, 1)

    def quantiles(self, scenarios: Scenarios, x: np.ndarray, horizons: np.ndarray) -> np.ndarray:
        """A scenario that later rows have done away with has become the same as the first."""
        first = next(iter(scenarios.forecasts.values()))
        forecasts = {name: scenarios.forecasts.get(name, first)(x) for name, share in self.shares.items() if share}
        return self.combine(forecasts, horizons)

    def combine(self, forecasts: dict[str, np.ndarray], horizons: np.ndarray) -> np.ndarray:
        return widen(_mix(self.shares, forecasts), self.factors(horizons)[:, None])


def _mix(shares: dict[str, float], forecasts: dict[str, np.ndarray]) -> np.ndarray:
    return np.sum([shares[name] * quantiles for name, quantiles in forecasts.items()], axis=0)


def choose_outlook(origins: list[Origin], settings: RecipeSettings) -> Outlook:
    """Each origin counts alike, whatever its rows and its errors."""
    scores = [[crps(each, y).mean() + 1e-300 for each in forecasts.values()] for forecasts, y, _ in origins]
    losses = np.log(scores).mean(axis=0)
    odds = np.exp(-_CONVICTION * (losses - losses.min()))
    odds[odds < _LEAST_SHARE] = 0
    shares = dict(zip(origins[0].quantiles, (odds / odds.sum()).tolist(), strict=True))

    grid = candidate_spreads(1, settings.spread_max)
    weights = np.array([1, settings.crls_weight]) / (1 + settings.crls_weight)
    tables = []
    for origin in origins:
        mixed = _mix(shares, origin.quantiles)
        both = proper_rule(mixed, origin.y, grid, np.zeros(mixed.shape, bool))
        tables.append(np.tensordot(weights / (both[..., 0].mean(axis=1) + 1e-300), both, 1))

    def loss(option: Outlook) -> float:
        places = (grid.searchsorted(option.factors(origin.horizons)).clip(0, len(grid) - 1) for origin in origins)
        score = np.mean([table[np.arange(len(at)), at].mean() for table, at in zip(tables, places, strict=True)])
        return score + _CAUTION * ((option.growth - _USUAL_GROWTH) ** 2 + np.log(option.spread) ** 2 / 2)

    spreads = [0.7, 0.8, 0.9, *grid[::2].tolist()]
    return min((Outlook(shares, spread, growth) for spread in spreads for growth in _GROWTHS.tolist()), key=loss)
