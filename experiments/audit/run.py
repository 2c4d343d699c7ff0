"""Score the published recipe and its ablations under proper scores and under the April 2026 histogram harness.

    python -m experiments.audit --tables=DIR --workdir=OUT

The recipe's flags start from experiments/flags/published.flags. Run the same command again to resume.
"""

import dataclasses
import functools
import itertools
import sys
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, Literal, NamedTuple

import numpy as np
import pandas as pd
from absl.flags import FlagValues

from experiments.audit import ablations, report
from experiments.audit.cache import Entry
from experiments.audit.forecasts import Forecasts, forecast_fold
from tfmjax.benchmark.contenders import OURS, Contender, contender
from tfmjax.benchmark.evaluate import Shard, forecast
from tfmjax.benchmark.protocol import Protocol
from tfmjax.benchmark.seal import Terms, plain
from tfmjax.benchmark.sources import LADDER, Source, Task, find_sources
from tfmjax.checkpoint import load_model, weights_hash
from tfmjax.cli import flags
from tfmjax.cli.scoring import Run
from tfmjax.progress import progress_bar
from tfmjax.recipe import RecipeSettings

PUBLISHED_FLAGS = Path(__file__).parents[1] / "flags" / "published.flags"


@dataclasses.dataclass(frozen=True)
class Audit:
    """Which part of the audit to run.

    Attributes:
        phase: predict forecasts and scores each fold; report writes the tables and the figure from the scores.
        shard: Predict part i/n of the folds, with i from 0 to n - 1. A shard writes no report.
        checkpoint: A saved model or a pretraining workdir. By default, the weights in the package.
        rivals: The models that the lead is measured against, as evaluate's --models names them. May be empty.
        page: A Markdown page whose marked section is to hold the results. The figure goes beside it.
    """

    phase: Literal["predict", "report", "both"] = "both"
    shard: Shard = Shard()  # noqa: RUF009 (it is frozen)
    checkpoint: Path | None = None
    rivals: tuple[str, ...] = ("forest",)
    page: Path | None = None


class Subject(NamedTuple):
    """A model under audit: how it forecasts a fold's training and test rows, and how those forecasts are scored."""

    name: str
    terms: Terms
    forecast: Callable[[Task, np.ndarray, np.ndarray], list[np.ndarray]]
    score: Callable[[list[np.ndarray]], list[dict[str, Any]]]


def _ours(checkpoint: Path | None, settings: RecipeSettings, protocol: Protocol) -> Subject:
    model = functools.cache(lambda: load_model(checkpoint))
    return Subject(
        OURS,
        plain({"weights": weights_hash(checkpoint), "settings": vars(settings), "protocol": protocol.terms()}),
        lambda task, train, test: forecast_fold(model(), task, train, test, settings).to_arrays(),
        lambda arrays: ablations.score_variants(Forecasts.from_arrays(arrays), settings),
    )


def _rival(rival: Contender, protocol: Protocol) -> Subject:
    rival.load_library()
    return Subject(
        rival.name,
        rival.terms(protocol),
        lambda task, train, test: [
            np.sort(forecast(rival.build(), task.take(train), task.take(test).frame)[0]),
            task.y[test],
        ],
        lambda arrays: ablations.score_as_is(rival.name, *arrays),
    )


def predict(folds: list[tuple[Source, int]], subjects: list[Subject], workdir: Path, protocol: Protocol) -> list[str]:
    """Completes each fold, and returns a line for each that fails."""
    load, failures = functools.lru_cache(1)(lambda source: source.load(protocol)), []

    def forecasts(subject: Subject, source: Source, fold: int) -> list[np.ndarray]:
        task = load(source)
        return subject.forecast(task, *protocol.split(len(task.y), fold))

    for (source, fold), subject in progress_bar(list(itertools.product(folds, subjects)), unit="fold"):
        entry = Entry(workdir, subject.name, source.name, source.fingerprint, fold)
        try:
            entry.complete(subject.terms, functools.partial(forecasts, subject, source, fold), subject.score)
        except ValueError as error:
            failures.append(f"{subject.name} on {source.name}, fold {fold}: {error}")
    return failures


def read_scores(folds: list[tuple[Source, int]], models: list[str], workdir: Path) -> tuple[pd.DataFrame, Terms]:
    """Every record, and our model's terms. Each model must have every fold, under one set of terms."""
    terms, records = dict[str, Terms](), []
    for model, (source, fold) in itertools.product(models, folds):
        entry = Entry(workdir, model, source.name, source.fingerprint, fold)
        if not entry.scores_file.exists():
            raise ValueError(
                f"{workdir} has no scores of {model} on {source.name}, fold {fold}. Run --phase=predict, "
                "or narrow the report with --only_tables, --only_folds or --rivals."
            )
        terms[model], found = entry.read_scores(terms.get(model))
        if terms[model]["protocol"] != terms[OURS]["protocol"]:
            raise ValueError(f"{model} and {OURS} were scored under different protocols.")
        records += [record | {"table": source.name, "fold": fold} for record in found]
    return pd.DataFrame(records), terms[OURS]


def main(argv: Sequence[str]) -> int:
    values = FlagValues()
    for kind in (Run, Audit, Protocol, RecipeSettings):
        flags.define(values, kind, skip=("groups", "time", "perturbation", "recipe"))
    if extra := flags.parse(values, [argv[0], f"--flagfile={PUBLISHED_FLAGS}", *argv[1:]], usage=__doc__):
        raise ValueError(f"Unexpected argument {extra[0]!r}. Separate the entries of a list with commas.")
    run, audit, protocol = flags.read(values, Run), flags.read(values, Audit), flags.read(values, Protocol)
    if audit.page is not None:
        report.split_page(audit.page)  # A page without marks is refused before the work, not after.
    rivals = [contender(specification) for specification in audit.rivals]
    names = [OURS, *(rival.name for rival in rivals)]
    if len(set(names)) < len(names):
        raise ValueError(f"Each rival needs a name of its own, other than {OURS}. Write NAME=KIND.")
    sources = find_sources(run.tables, run.target, run.only_tables)
    if not run.only_tables and {source.name for source in sources} >= set(LADDER):
        sources = [source for source in sources if source.name in LADDER]
    folds = list(itertools.product(sources, protocol.select(run.only_folds)))

    if audit.phase != "report":
        ours = _ours(audit.checkpoint, flags.read(values, RecipeSettings), protocol)
        # Consecutive folds share a table, and so their compiled programs.
        start, stop = (len(folds) * end // audit.shard.count for end in (audit.shard.index, audit.shard.index + 1))
        subjects = [ours, *(_rival(rival, protocol) for rival in rivals)]
        if failures := predict(folds[start:stop], subjects, run.workdir, protocol):
            print(f"Failed folds: {len(failures)}", *failures, sep="\n  ", file=sys.stderr)
            return 1
    if audit.phase == "report" or (audit.phase == "both" and audit.shard.count == 1):
        print(report.write(*read_scores(folds, names, run.workdir), run.workdir, audit.page))
    return 0
