"""Runs models over tables and folds, and records each fold as it finishes."""

import collections
import dataclasses
import inspect
import itertools
import re
import sys
import time
import zlib
from collections.abc import Sequence
from typing import Any, NamedTuple, Self

import numpy as np
import pandas as pd

from tfmjax.benchmark.contenders import Contender
from tfmjax.benchmark.metrics import measure
from tfmjax.benchmark.perturbations import PERTURBATIONS
from tfmjax.benchmark.protocol import Protocol
from tfmjax.benchmark.results import KEY, SECONDS, Workdir, succeeded
from tfmjax.benchmark.seal import seal_of
from tfmjax.benchmark.sources import Source, Task
from tfmjax.progress import progress_bar


@dataclasses.dataclass(frozen=True)
class Shard:
    """Part `index` of `count`, counted from 0."""

    index: int = 0
    count: int = 1

    @classmethod
    def parse(cls, text: str) -> Self:
        match = re.fullmatch(r"(\d+)/(\d+)", text)
        if not match or int(match[1]) >= int(match[2]):
            raise ValueError("write i/n, with i from 0 to n - 1")
        return cls(int(match[1]), int(match[2]))

    def __str__(self) -> str:
        return f"{self.index}/{self.count}"


class Job(NamedTuple):
    source: Source
    fold: int
    contender: Contender


def evaluate(
    sources: Sequence[Source],
    contenders: Sequence[Contender],
    workdir: Workdir,
    protocol: Protocol,
    *,
    only_folds: Sequence[int] = (),
    shard: Shard = Shard(),
    need_rows: bool = False,
    progress: bool = False,
) -> list[str]:
    """Run each fold that `workdir` lacks or holds as failed, and return one line for each that fails now.

    With `need_rows`, a fold whose row scores are gone also counts as lacking.
    """
    name, count = collections.Counter(contender.name for contender in contenders).most_common(1)[0]
    if count > 1:
        raise ValueError(f"{count} models are named {name}. Name each one, as in NAME=KIND.")
    # Dealt before anything finished is set aside, so that shards agree whenever each one starts.
    share = list(itertools.product(sources, protocol.select(only_folds)))[shard.index :: shard.count]
    workdir.register(
        {contender.name: contender.terms(protocol) for contender in contenders},
        {source.name: source.fingerprint for source in sources},
    )
    results = workdir.results()
    done = set(results.loc[succeeded(results), KEY].itertuples(index=False, name=None))
    jobs = [
        Job(source, fold, contender)
        for (source, fold), contender in itertools.product(share, contenders)
        if (source.name, contender.name, fold) not in done
        or (need_rows and fold not in workdir.row_scores(source.name, contender.name))
    ]
    for contender in {job.contender.name: job.contender for job in jobs}.values():
        contender.load_library()

    failures = []
    total = len(share) * len(contenders)
    with progress_bar(total=total, initial=total - len(jobs), unit="fold", show=progress) as bar:
        for source, table_jobs in itertools.groupby(jobs, lambda job: job.source):
            task = _load(source, protocol)
            if progress and isinstance(task, Task) and task.skipped:
                bar.write(f"{source.name}: skipped {task.skipped} rows without a target.", sys.stderr)
            for job in table_jobs:
                label = f"{job.contender.name} on {source.name}, fold {job.fold}"
                bar.set_postfix_str(label)
                row, row_scores = run_fold(job, task, protocol)
                workdir.record(row, row_scores)
                if "error" in row:
                    failures.append(f"{label}: {row['error']}")
                    if progress:
                        bar.write(f"Failed: {failures[-1]}", sys.stderr)
                bar.update()
    return failures


def run_fold(job: Job, task: Task | Exception, protocol: Protocol) -> tuple[dict[str, Any], np.ndarray | None]:
    """One row of results, and the scores of its test rows. Whatever goes wrong becomes the row's `error`."""
    row = dict(zip(KEY, (job.source.name, job.contender.name, job.fold), strict=True))
    row |= {"seal": seal_of(job.contender.terms(protocol)), "table_hash": job.source.fingerprint}
    try:
        if isinstance(task, Exception):
            raise task
        train, test = map(task.take, protocol.split(len(task.y), job.fold, **task.structure))
        if protocol.perturbation:
            rng = np.random.default_rng([protocol.split_seed, job.fold, zlib.crc32(job.source.name.encode())])
            train, test = PERTURBATIONS[protocol.perturbation](train, test, rng)
        quantiles, seconds = forecast(job.contender.build(), train, test.frame)
        metrics, pit_counts, row_scores = measure(quantiles, test.y)
    except Exception as error:
        return row | {"error": " ".join(f"{type(error).__name__}: {error}".split())}, None
    row |= metrics | dict(zip(SECONDS, np.round(seconds, 6).tolist(), strict=True))
    sizes = {"train_rows": len(train.y), "test_rows": len(test.y), "pit_counts": " ".join(map(str, pit_counts))}
    return row | sizes, row_scores


def forecast(model: Any, train: Task, queries: pd.DataFrame) -> tuple[np.ndarray, np.ndarray]:
    """The queries' quantiles from a fit on the training rows, and `SECONDS`."""
    accepted = inspect.signature(model.fit).parameters
    structure = {role: values for role, values in train.structure.items() if role in accepted}
    start = _clocks()
    model.fit(train.frame, train.y, **structure)
    fitted = _clocks()
    # The conversion waits for a device that is still computing.
    quantiles = np.asarray(model.predict_quantiles(queries))
    return quantiles, np.diff([start, fitted, _clocks()], axis=0).T.ravel()


def _clocks() -> tuple[float, float]:
    return time.perf_counter(), time.process_time()


def _load(source: Source, protocol: Protocol) -> Task | Exception:
    try:
        return source.load(protocol)
    except Exception as error:
        return error
