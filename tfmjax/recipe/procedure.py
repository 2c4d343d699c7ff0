"""The recipe, start to finish: hold out, fine-tune, correct, and fit on all rows."""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from tfmjax.inference import TrainingRows, shapes
from tfmjax.inference.ensemble import small_sample_factor
from tfmjax.inference.rows import DuplicateGroups, can_append
from tfmjax.inference.scenarios import scenario_builder
from tfmjax.model import Model
from tfmjax.progress import progress_bar
from tfmjax.recipe.backtest import Origin, choose_outlook
from tfmjax.recipe.cross_validation import FoldFit, learn
from tfmjax.recipe.dependence import find_effects
from tfmjax.recipe.settings import SMALL_TABLE, RecipeSettings
from tfmjax.recipe.split import LEAST_ROWS, Fold, held_out_folds
from tfmjax.recipe.tuning import Solved, Tuning
from tfmjax.scores import coverage_90, crps
from tfmjax.threads import concurrently, cores, single_threaded_blas

_STEPS = ("held_out", "finetune", "recentre", "spread", "recalibrate")
_MOST_BACKTEST_ROWS = 30_000


class Tuned(NamedTuple):
    tuning: Tuning
    solved: Solved
    held_out: list[tuple[np.ndarray, np.ndarray]]  # each fold's positions and forecasts
    appended: np.ndarray | None = None  # the rows that `solved` took in after its kernel was set


def _skipped(reason: str, steps: tuple[str, ...] = _STEPS) -> dict[str, Any]:
    return {step: {"kept": False, "skipped": reason} for step in steps}


def _summary(rows: TrainingRows, folds: list[tuple[np.ndarray, np.ndarray]]) -> dict[str, Any]:
    positions, quantiles = map(np.concatenate, zip(*folds, strict=True))
    y, split = rows.y[positions], "time" if rows.time is not None else "groups" if rows.groups is not None else "rows"
    return {
        "by": split,
        "folds": len(folds),
        "rows": len(y),
        "crps": float(crps(quantiles, y).mean()),
        "coverage_90": coverage_90(quantiles, y),
    }


def _run(
    final: Callable[[], Solved], of_fold: Callable[..., Any], folds: list[Fold], rows: int, progress: bool
) -> tuple[Solved, list]:
    """Side by side, unless each fit can keep the cores busy by itself. Then the final one, which stays, goes last."""
    tasks: list[Callable[[], Any]] = [final, *(functools.partial(of_fold, *fold) for fold in folds)]
    with progress_bar(total=len(tasks), show=progress, desc="Fitting", unit="fit", delay=2, leave=False) as bar:

        def run(task: Callable[[], Any]) -> Any:
            result = task()
            bar.update()
            return result

        together = shapes.THREADED_ROWS < rows <= (shapes.EXACT_ROWS if len(tasks) >= cores() else SMALL_TABLE)
        solved, *results = concurrently(run, tasks) if together else [run(task) for task in tasks[::-1]][::-1]
    return solved, results


def _backtest(
    model: Model, rows: TrainingRows, folds: list[Fold], plan: Tuning, settings: RecipeSettings, progress: bool
) -> Tuned:
    """The scenarios take the place of further members, and a kernel fitted closer to the rows carries less far."""
    plan = plan._replace(members=int(settings.views or 1), kernel_updates=0)
    solve = functools.partial(plan.solve, model, seed=settings.random_state, builder=scenario_builder(rows))

    def forecast(train: np.ndarray, held: np.ndarray) -> Origin:
        sample = np.sort(np.random.default_rng(settings.random_state).permutation(train)[:_MOST_BACKTEST_ROWS])
        scenarios, x = solve(rows.take(sample)).scenarios, rows.x[held]
        assert scenarios is not None
        forecasts = {name: each(x) for name, each in scenarios.forecasts.items()}
        return Origin(forecasts, rows.y[held], scenarios.horizons(x))

    solved, origins = _run(functools.partial(solve, rows), forecast, folds, len(rows), progress)
    outlook, positions = choose_outlook(origins, settings), [held for _, held in folds]
    if rows.time is None and rows.groups is not None:
        # The groups, not the rows, are the sample from which the next one's error is judged.
        outlook = outlook._replace(spread=max(outlook.spread, 1) * small_sample_factor(len(np.unique(rows.groups))))
    before = list(zip(positions, (next(iter(each.quantiles.values())) for each in origins), strict=True))
    held = list(zip(positions, (outlook.combine(each.quantiles, each.horizons) for each in origins), strict=True))
    report = {"held_out": _summary(rows, before), "outlook": {"kept": True} | outlook._asdict()}
    report |= _skipped("the outlook takes its place", _STEPS[1:])
    effects = tuple(find_effects(rows, held))
    return Tuned(plan._replace(report=plan.report | report, outlook=outlook, effects=effects), solved, held)


def _cross_validate(
    model: Model, rows: TrainingRows, folds: list[Fold], plan: Tuning, settings: RecipeSettings, progress: bool
) -> Tuned:
    def fit_fold(train: np.ndarray, held: np.ndarray) -> FoldFit:
        return FoldFit.of(plan.fit(model, rows.take(train), settings.random_state, len(rows)), rows, train, held)

    final, appended = functools.partial(plan.solve, model, rows, settings.random_state), None
    first = ~np.isin(np.arange(len(rows)), folds[0][0])
    if len(rows) > shapes.EXACT_ROWS and len(folds) == 1 and can_append(rows, first):
        # A long table is solved once: the held-out rows join the fit that forecast them.
        ensemble = plan.fit(model, rows.take(~first), settings.random_state)
        fits, extended = [FoldFit.of(ensemble, rows, *folds[0])], ensemble.extended(rows, first)
        solved, appended = (Solved(extended), first) if extended else (final(), None)
    else:
        solved, fits = _run(final, fit_fold, folds, len(rows), progress)
    fits, head, corrections, steps = learn(rows, fits, settings)
    held = [(fit.positions, fit.held_out.quantiles) for fit in fits]
    report = plan.report | {"held_out": _summary(rows, held)} | steps
    return Tuned(plan._replace(report=report, head=head, corrections=corrections), solved, held, appended)


@single_threaded_blas()
def tune(
    model: Model, rows: TrainingRows, settings: RecipeSettings, *, progress: bool = False, skip: str = ""
) -> Tuned:
    """`skip` is a reason to hold no rows out."""
    plan, folds = Tuning({"rows": len(rows)}), list[Fold]()
    if not settings.recipe:
        skip = "recipe=False"
    elif rows.y.min() == rows.y.max():
        skip = "the target is constant"
    else:
        plan = plan._replace(members=settings.members(len(rows)), kernel_updates=int(settings.kernel_updates))
        folds = [] if skip else held_out_folds(rows.x, rows.groups, rows.time, settings)
    if independent := rows.time is None and rows.groups is None:
        # Equal rows share their error, so each set of them is one piece of evidence.
        folds = [(train, held[np.sort(DuplicateGroups.of(rows.x[held]).first)]) for train, held in folds]
        folds = folds if folds and len(DuplicateGroups.of(rows.x).first) >= LEAST_ROWS else []
    if not folds:
        skip = skip or f"too few rows: holding some out takes {LEAST_ROWS} distinct ones, in several groups or times"
        return Tuned(
            plan._replace(report=plan.report | _skipped(skip)), plan.solve(model, rows, settings.random_state), []
        )
    return (_cross_validate if independent else _backtest)(model, rows, folds, plan, settings, progress)
