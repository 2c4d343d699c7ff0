"""Faults that real tables have, put into a fold's training rows and test rows. No test target is read or changed."""

import dataclasses
from collections.abc import Callable, Sequence

import numpy as np
import pandas as pd

from tfmjax.benchmark.label_codes import encode
from tfmjax.benchmark.sources import Task

# A mistyped or coded target, such as -9999 among values near 20, lies about this many ranges from the others.
WILD_RANGES = 1000
COPIES = 3
# In standard deviations: enough to defeat a test of equality, and too little to carry information.
JITTER = 1e-4
BEYOND_SHARE = 0.2

Fold = tuple[Task, Task]


def gaps(train: Task, test: Task, rng: np.random.Generator) -> Fold:
    """The strongest column that is complete in training is missing from every test row."""
    complete = train.frame.columns[train.frame.notna().all()]
    name = _strongest(train, list(complete if len(complete) else train.frame.columns))
    frame = test.frame.copy()
    frame[name] = frame[name].where(np.zeros(len(frame), bool))
    return train, dataclasses.replace(test, frame=frame)


def wild_target(train: Task, test: Task, rng: np.random.Generator) -> Fold:
    """One training target moves up or down by 1,000 times the targets' range."""
    y = train.y.copy()
    y[rng.integers(len(y))] += rng.choice([-1, 1]) * WILD_RANGES * np.ptp(y)
    return dataclasses.replace(train, y=y), test


def near_copies(train: Task, test: Task, rng: np.random.Generator) -> Fold:
    """A third of the training rows stand three times each, with the same target and jittered numbers."""
    kept = rng.choice(len(train.y), -(-len(train.y) // COPIES), replace=False)
    copied = train.take(rng.permutation(np.repeat(kept, COPIES)))
    for name, values in _numbers(copied.frame).items():
        copied.frame[name] += JITTER * np.nan_to_num(values.std()) * rng.normal(size=len(values))
    return copied, test


def beyond_range(train: Task, test: Task, rng: np.random.Generator) -> Fold:
    """Training stops short of the top or bottom fifth of the strongest numeric column, which alone is tested."""
    numbers = _numbers(train.frame)
    name = _strongest(train, [name for name, values in numbers.items() if values.nunique() > 2])
    side = rng.choice([-1, 1])
    seen, asked = side * numbers[name], side * _numbers(test.frame)[name]
    # Where the largest value fills more than the fifth, all the rows that hold it are cut.
    edge = seen[seen < seen.max()].max()
    edge = min(edge, seen.quantile(1 - BEYOND_SHARE, interpolation="lower"))
    if not (asked > edge).any():
        raise ValueError(f"No test row lies beyond {side * edge:g} in the column {name!r}.")
    return train.take(np.flatnonzero(~(seen > edge))), test.take(np.flatnonzero(asked > edge))


def label_codes(train: Task, test: Task, rng: np.random.Generator) -> Fold:
    """Both sides are encoded as ScoringBench's harness hands them to a model."""
    frame, queries = encode(train.frame, test.frame)
    return dataclasses.replace(train, frame=frame), dataclasses.replace(test, frame=queries)


PERTURBATIONS: dict[str, Callable[[Task, Task, np.random.Generator], Fold]] = {
    each.__name__: each for each in (gaps, wild_target, near_copies, beyond_range, label_codes)
}


def _numbers(frame: pd.DataFrame) -> pd.DataFrame:
    numbers = frame.select_dtypes(["integer", "floating"], exclude="timedelta").astype(float)
    return numbers.where(np.isfinite(numbers))


def _strongest(train: Task, names: Sequence[str]) -> str:
    """The column whose deciles, or levels, best explain the training targets' ranks, by adjusted R²."""
    if not names:
        raise ValueError("The table has no column that this perturbation can use.")
    ranks, numbers = pd.Series(train.y).rank(), _numbers(train.frame)

    def unexplained(name: str) -> float:
        bins = np.ceil(10 * numbers[name].rank(pct=True)) if name in numbers else train.frame[name]
        groups = ranks.groupby(pd.factorize(bins)[0])
        freedom = len(ranks) - groups.ngroups
        # With a level for nearly every row, as in an identifier, too few rows are left to judge by.
        return ((ranks - groups.transform("mean")) ** 2).sum() / freedom if freedom >= len(ranks) / 2 else np.inf

    return min(names, key=unexplained)
