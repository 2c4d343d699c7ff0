"""The corrections that follow the model, chosen one after another on held-out forecasts."""

import dataclasses
from typing import Any, NamedTuple

import numpy as np

from tfmjax.recipe.recalibrate import choose_levels, relevel
from tfmjax.recipe.recentre import Neighbours, Recentring, choose_recentring
from tfmjax.recipe.settings import RecipeSettings
from tfmjax.recipe.spread import Rule, choose_spread, proper_rule, rescale

OFF: dict[str, Any] = {"kept": False, "skipped": "turned off"}


class HeldOut(NamedTuple):
    quantiles: np.ndarray
    y: np.ndarray
    neighbours: Neighbours


@dataclasses.dataclass(frozen=True)
class Corrections:
    recentring: Recentring = dataclasses.field(default_factory=Recentring)
    spread: float = 1.0
    levels: np.ndarray | None = None

    @property
    def active(self) -> bool:
        return bool(self.recentring.pull) or self.spread != 1 or self.levels is not None

    def apply(self, quantiles: np.ndarray, atoms: np.ndarray, neighbours: Neighbours | None) -> np.ndarray:
        if neighbours is not None and self.recentring.pull:
            quantiles = quantiles + self.recentring.shifts(quantiles, neighbours)[:, None]
        if self.spread != 1:
            quantiles = rescale(quantiles, self.spread, np.isin(quantiles, atoms))
        return quantiles if self.levels is None else relevel(quantiles, self.levels)


def choose_corrections(
    held: HeldOut, atoms: np.ndarray, settings: RecipeSettings, rule: Rule = proper_rule
) -> tuple[Corrections, dict[str, Any]]:
    """`rule` scores the spread search's candidates."""
    chosen, report = Corrections(), {step: dict(OFF) for step in ("recentre", "spread", "recalibrate")}
    if settings.recentre:
        recentring, report["recentre"] = choose_recentring(*held, settings)
        chosen = Corrections(recentring)
    quantiles = chosen.apply(held.quantiles, atoms, held.neighbours)
    spread, report["spread"] = choose_spread(quantiles, held.y, np.isin(quantiles, atoms), settings, rule)
    chosen = dataclasses.replace(chosen, spread=spread)
    if settings.recalibrate:
        quantiles = Corrections(spread=spread).apply(quantiles, atoms, None)
        levels, report["recalibrate"] = choose_levels(quantiles, held.y, settings)
        chosen = dataclasses.replace(chosen, levels=levels)
    return chosen, report
