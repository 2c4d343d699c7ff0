"""The ladder: a candidate against an incumbent on more and more tables, until one of them gets worse."""

import dataclasses
import itertools
from collections.abc import Callable, Iterator, Sequence

import numpy as np
import pandas as pd
from scipy import stats

from tfmjax.benchmark.comparisons import holm, ratio
from tfmjax.benchmark.contenders import Contender
from tfmjax.benchmark.evaluate import evaluate
from tfmjax.benchmark.metrics import ROW_SCORES
from tfmjax.benchmark.protocol import Protocol
from tfmjax.benchmark.results import Workdir
from tfmjax.benchmark.sources import Source

RUNGS = (1, 4, 12, 16)
MARGIN = 0.02
ALPHA = 0.05

# For each table named: the candidate's and the incumbent's scores on the same rows, each of shape [rows, 2].
PairedRows = Callable[[Sequence[str]], list[tuple[np.ndarray, np.ndarray]]]


@dataclasses.dataclass(frozen=True)
class Rung:
    """`tests` has a row for each table so far and each score: `table`, `score`, `ratio`, `p_holm` and `worse`."""

    tables: int
    tests: pd.DataFrame

    @property
    def passed(self) -> bool:
        return not self.tests["worse"].any()


def climb(tables: Sequence[str], paired_rows: PairedRows) -> Iterator[Rung]:
    """Yield each rung up to the first that fails. A table is only run once its rung is reached.

    Holm's correction spans the whole ladder from the first rung on. Correcting each rung alone would give an equal
    candidate four chances to fail, and more than one in ten would.
    """
    tests = []
    for start, stop in itertools.pairwise([0, *(size for size in RUNGS if size < len(tables)), len(tables)]):
        for table, (candidate, incumbent) in zip(tables[start:stop], paired_rows(tables[start:stop]), strict=True):
            for score, new, old in zip(ROW_SCORES, candidate.T, incumbent.T, strict=True):
                tests.append((table, score, float(ratio(new.mean(), old.mean())), _p_worse(new - old)))
        so_far = pd.DataFrame(tests, columns=["table", "score", "ratio", "p"])
        so_far["p_holm"] = holm(so_far.pop("p"), family=len(tables) * len(ROW_SCORES))
        rung = Rung(stop, so_far.assign(worse=(so_far["ratio"] > 1 + MARGIN) & (so_far["p_holm"] < ALPHA)))
        yield rung
        if not rung.passed:
            return


def run_ladder(
    sources: Sequence[Source],
    candidate: Contender,
    incumbent: Contender,
    workdir: Workdir,
    protocol: Protocol,
    *,
    only_folds: Sequence[int] = (),
    progress: bool = False,
) -> Iterator[Rung]:
    """Climb through `sources` in order. Folds that `workdir` already holds are not run again."""
    by_name = {source.name: source for source in sources}
    folds = protocol.select(only_folds)
    same = (candidate.name, candidate.identity) == (incumbent.name, incumbent.identity)
    contenders = [candidate] if same else [candidate, incumbent]

    def pooled(table: str, contender: Contender) -> np.ndarray:
        scores = workdir.row_scores(table, contender.name)
        return np.concatenate([scores[fold] for fold in folds])

    def paired_rows(tables: Sequence[str]) -> list[tuple[np.ndarray, np.ndarray]]:
        rung = [by_name[table] for table in tables]
        failures = evaluate(rung, contenders, workdir, protocol, only_folds=folds, need_rows=True, progress=progress)
        if failures:
            raise ValueError("\n  ".join(["The ladder has no verdict, because folds failed:", *failures]))
        return [(pooled(table, candidate), pooled(table, incumbent)) for table in tables]

    return climb(list(by_name), paired_rows)


def _p_worse(differences: np.ndarray) -> float:
    """A one-sided paired t-test. SciPy's own warns or gives NaN when every row differs by the same amount."""
    if len(differences) < 2:
        return 1.0
    error = differences.std(ddof=1) / np.sqrt(len(differences))
    return float(stats.t.sf(differences.mean() / error, len(differences) - 1) if error else differences.mean() <= 0)
