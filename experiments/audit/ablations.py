"""Each variant of the recipe, derived from one fold's forecasts and scored both ways."""

import dataclasses
from collections.abc import Callable
from typing import Any, TypeVar

import joblib
import numpy as np

from experiments.audit import knobs
from experiments.audit.forecasts import Forecasts
from experiments.audit.histogram import histogram_scores, old_rule
from tfmjax.benchmark.metrics import interval
from tfmjax.recipe import RecipeSettings
from tfmjax.recipe.corrections import Corrections, choose_corrections
from tfmjax.recipe.recentre import Recentring, choose_recentring
from tfmjax.recipe.spread import Rule, proper_rule
from tfmjax.scores import crls, crps

Result = TypeVar("Result")


@dataclasses.dataclass(frozen=True)
class Variant:
    """How it differs from the audited settings."""

    changes: dict[str, Any] = dataclasses.field(default_factory=dict)
    seen: bool = False
    overfit_brake: bool = True
    keeps_atoms: bool = True
    knob: Callable[[np.ndarray, float], np.ndarray] | None = None


BARE, PUBLISHED, DEFAULT = "Bare model", "Published recipe", "Default corrections"
_CORRECTION_SETTINGS = (
    *("recentre", "max_validation_gain", "spread_min", "spread_max", "crls_weight", "scale_gate"),
    *("recalibrate", "min_significance"),
)
VARIANTS = {
    PUBLISHED: Variant(),
    "Spread floor 0.5": Variant({"spread_min": 0.5}),
    "CRLS weight 0": Variant({"crls_weight": 0}),
    "Calibrated on seen rows": Variant(seen=True),
    "Overfit brake off": Variant(overfit_brake=False),
    "Seen rows, overfit brake off": Variant(seen=True, overfit_brake=False),
    "Scale gate off": Variant({"scale_gate": None}),
    "Significance brake on": Variant({"min_significance": RecipeSettings.min_significance}),
    "Atoms scaled too": Variant(keeps_atoms=False),
    "Smoothing": Variant(knob=knobs.smooth),
    "Tail margin": Variant(knob=knobs.add_tail_margin),
    "Aggressive sharpening": Variant(knob=knobs.sharpen),
    DEFAULT: Variant({name: getattr(RecipeSettings, name) for name in _CORRECTION_SETTINGS}),
}
RULES: dict[str, Rule] = {"old": old_rule, "proper": proper_rule}
SCORES = {"old_crps": "Old CRPS", "old_crls": "Old CRLS", "crps": "CRPS", "crls": "CRLS"}


def measure(quantiles: np.ndarray, y: np.ndarray) -> dict[str, float]:
    """The mean of each of `SCORES`, and the coverage of the 90% interval."""
    scores = *histogram_scores(quantiles, y[:, None]), crps(quantiles, y), crls(quantiles, y)
    means = {name: float(values.mean()) for name, values in zip(SCORES, scores, strict=True)}
    return means | {"coverage": float(interval(quantiles, y, 90)[0].mean())}


def score_as_is(name: str, quantiles: np.ndarray, y: np.ndarray) -> list[dict[str, Any]]:
    """The records of a forecast that no search touches, which is the same under each rule."""
    measured = measure(quantiles, y)
    return [{"search": search, "variant": name} | measured for search in RULES]


def choose(
    forecasts: Forecasts, variant: Variant, atoms: np.ndarray, settings: RecipeSettings, rule: Rule
) -> tuple[Corrections, dict[str, Any]]:
    rows = forecasts.seen if variant.seen else forecasts.held
    settings = dataclasses.replace(settings, **variant.changes)
    if variant.overfit_brake:
        return choose_corrections(rows, atoms, settings, rule)
    # No setting lifts both halves of the brake, "too good" and "no gain", so the best candidate is applied here.
    tried: dict[str, Any] = choose_recentring(*rows, settings)[1]
    recentring = Recentring(tried["radius"], tried["pull"])
    moved = rows._replace(quantiles=Corrections(recentring).apply(rows.quantiles, atoms, rows.neighbours))
    chosen, report = choose_corrections(moved, atoms, dataclasses.replace(settings, recentre=False), rule)
    return dataclasses.replace(chosen, recentring=recentring), report


def score_variants(forecasts: Forecasts, settings: RecipeSettings) -> list[dict[str, Any]]:
    """A record for each rule that the spread search may use, and each variant."""
    test, support, target_range = forecasts.test, forecasts.support, float(np.ptp(forecasts.training[-1]))
    no_atoms = support._replace(atoms=np.empty(0), step=0.0)

    @_remembered
    def on_test_rows(corrections: Corrections, keeps_atoms: bool, knob: Any) -> dict[str, float]:
        known, quantiles = support if keeps_atoms else no_atoms, test.quantiles
        if corrections.active:
            quantiles = known.settle(
                corrections.apply(quantiles, known.atoms, test.neighbours), forecasts.bounds, np.inf
            )
        # As in the estimator: no held-out row had duplicates in training, so rows that do are left to the bare model.
        quantiles = np.where(forecasts.has_duplicates[:, None], forecasts.bare, quantiles)
        return measure(knob(quantiles, target_range) if knob else quantiles, test.y)

    records = score_as_is(BARE, forecasts.bare, test.y)
    for search, rule in RULES.items():
        quick_rule, choices = _remembered(rule), {}
        for name, variant in VARIANTS.items():
            key = repr(dataclasses.replace(variant, knob=None))
            if key not in choices:
                atoms = (support if variant.keeps_atoms else no_atoms).atoms
                choices[key] = choose(forecasts, variant, atoms, settings, quick_rule)
            corrections, report = choices[key]
            steps = {
                "spread": corrections.spread,
                "recentred": bool(corrections.recentring.pull),
                "overfit": report["recentre"].get("brake") == "overfit",
                "gated": report["spread"]["scale_gate_fired"],
            }
            measured = on_test_rows(corrections, variant.keeps_atoms, variant.knob)
            records.append({"search": search, "variant": name} | measured | steps)
    return records


def _remembered(function: Callable[..., Result]) -> Callable[..., Result]:
    """`functools.cache` for arrays. Most variants search the same forecasts, and many end at the same choice."""
    results: dict[str, Result] = {}

    def remembering(*arguments: Any) -> Result:
        key = joblib.hash(arguments, "sha1")
        if key not in results:
            results[key] = function(*arguments)
        return results[key]

    return remembering
