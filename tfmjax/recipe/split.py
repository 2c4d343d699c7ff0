"""Held-out slices: rows that a fold's fit never sees."""

import itertools
from collections.abc import Iterator

import numpy as np

from tfmjax.inference.rows import DuplicateGroups
from tfmjax.inference.shapes import EXACT_ROWS
from tfmjax.recipe.settings import SMALL_TABLE, RecipeSettings

LEAST_ROWS = 40
MOST_HELD_ROWS = 2000
_ENOUGH_ROWS = 300  # A small table holds out one slice after another, until it has this many.
_FEW_GROUPS = 100
_ORIGINS, _ORIGIN_STEP = 3, 0.75  # The step between them is this share of a slice.
_LEAST_PART = 5

Fold = tuple[np.ndarray, np.ndarray]


def _slices(labels: np.ndarray, order: np.ndarray, size: float) -> np.ndarray:
    """Each row's slice, when whole labels are dealt in `order` into slices of about `size` rows."""
    counts, slice_of = np.bincount(labels)[order], np.empty(len(order), int)
    # A label goes where its middle falls, so that a huge one gets a slice to itself and swallows no others.
    slice_of[order] = np.unique((np.cumsum(counts) - counts / 2) // size, return_inverse=True)[1]
    return slice_of[labels]


def _folds(slice_of: np.ndarray, groups: np.ndarray | None, *, timed: bool) -> Iterator[Fold]:
    for index in range(slice_of.max() + 1):
        # From each origin but the latest, the forecasts reach across two slices.
        held = (slice_of == index) | (timed & (slice_of == index - 1))
        train = slice_of > index if timed else ~held
        if timed and 2 * (slice_of >= index).sum() <= len(slice_of):
            return  # No slice is taken from the earlier half, which has too short a past.
        if timed and groups is not None:
            other_groups = train & ~np.isin(groups, groups[held])
            train = other_groups if 2 * other_groups.sum() >= train.sum() else train
        # A fit on a sliver of the rows says nothing of the fit on all of them.
        if min(held.sum(), train.sum()) >= _LEAST_PART and 3 * train.sum() >= held.sum():
            yield np.flatnonzero(train), np.flatnonzero(held)


def held_out_folds(
    x: np.ndarray, groups: np.ndarray | None, time: np.ndarray | None, settings: RecipeSettings
) -> list[Fold]:
    """The training and held-out rows of each fold; no fold, if the table cannot spare any.

    Whole groups are held out or, without groups, whole sets of equal rows. With times, each slice is later than
    all its training rows, and the first is the latest; with both, its groups are also left out of its training rows
    where that leaves enough of them. A slice of more than `MOST_HELD_ROWS` is represented by a sample of that size.
    """
    rows, random = len(x), np.random.default_rng(settings.random_state)
    if rows < LEAST_ROWS:
        return []
    size, every = settings.held_out_share * rows, False
    if time is not None:
        labels = np.unique(time, return_inverse=True)[1]
        order, size, every = np.arange(labels.max() + 1)[::-1], _ORIGIN_STEP * size, True
    else:
        labels = DuplicateGroups.of(x).label if groups is None else np.unique(groups, return_inverse=True)[1]
        order = random.permutation(labels.max() + 1)
        if groups is None:
            # Only for independent rows: otherwise a short slice would be one group, or the very next moments.
            size = min(size, MOST_HELD_ROWS)
        else:
            # A few groups say little about the next one, so every slice is worth its solve.
            every = rows <= SMALL_TABLE or len(order) < _FEW_GROUPS

    folds, most = list[Fold](), settings.folds or (_ORIGINS if time is not None or rows > EXACT_ROWS else None)
    for train, held in itertools.islice(_folds(_slices(labels, order, size), groups, timed=time is not None), most):
        folds.append(
            (
                train,
                np.sort(random.permutation(held)[: MOST_HELD_ROWS // (1 if time is None and groups is None else 2)]),
            )
        )
        enough = sum(len(held) for _, held in folds) >= (
            _ENOUGH_ROWS if rows <= SMALL_TABLE else min(size, MOST_HELD_ROWS) / 2
        )
        if enough and not (every or settings.folds):
            break
    return folds


def held_out_split(x: np.ndarray, groups: np.ndarray | None, time: np.ndarray | None, random_state: int) -> Fold:
    """One fold under the default settings. It holds out nothing if the table cannot spare any rows."""
    folds = held_out_folds(x, groups, time, RecipeSettings(folds=1, random_state=random_state))
    return folds[0] if folds else (np.arange(len(x)), np.arange(0))
