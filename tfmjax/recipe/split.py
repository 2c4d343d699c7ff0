"""Held-out slices: rows that a rehearsal of the fit never sees."""

import numpy as np

from tfmjax.recipe.settings import RecipeSettings

LEAST_ROWS = 40
CROSS_FIT_ROWS = 1024
_MOST_HELD_ROWS = 2000
_LEAST_PART = 5

Fold = tuple[np.ndarray, np.ndarray]


def _copies(x: np.ndarray) -> np.ndarray:
    """A label that rows share exactly when their features are equal."""
    # Adding zero turns -0.0 into 0.0, and infinity counts as missing: equal rows then have equal bytes.
    plain = np.ascontiguousarray(np.column_stack([np.where(np.isfinite(x), x + 0.0, np.inf), np.zeros(len(x))]))
    return np.unique(plain.view(f"V{plain.shape[1] * 8}")[:, 0], return_inverse=True)[1]


def held_out_folds(
    x: np.ndarray, groups: np.ndarray | None, time: np.ndarray | None, settings: RecipeSettings
) -> list[Fold]:
    """The training and held-out rows of each fold; no fold, if the table cannot spare any.

    Whole groups are held out or, without groups, whole sets of equal rows. With times, each slice is later than
    all its training rows, and the first is the latest; with both, its groups are also left out of its training rows
    where that leaves enough of them.
    """
    rows = len(x)
    if rows < LEAST_ROWS:
        return []
    size = min(settings.held_out_share * rows, _MOST_HELD_ROWS)
    slices = round(rows / size)
    if time is not None:
        labels = np.unique(time, return_inverse=True)[1]
        order, slices = np.arange(labels.max() + 1)[::-1], -(-slices // 2)
    else:
        labels = _copies(x) if groups is None else np.unique(groups, return_inverse=True)[1]
        order = np.random.default_rng(settings.random_state).permutation(labels.max() + 1)
    counts, slice_of = np.bincount(labels)[order], np.empty(len(order), int)
    slice_of[order] = np.unique((np.cumsum(counts) - counts) // size, return_inverse=True)[1]
    slice_of = slice_of[labels]

    # A few groups say little about the next one, so with groups every slice is worth its solve.
    every = rows <= CROSS_FIT_ROWS or (groups is not None and time is None and size < _MOST_HELD_ROWS)
    folds = []
    for index in range(min(settings.folds or (slices if every else 1), slices)):
        held = slice_of == index
        train = ~held if time is None else slice_of > index
        if groups is not None and time is not None:
            strangers = train & ~np.isin(groups, groups[held])
            train = strangers if 2 * strangers.sum() >= train.sum() else train
        if min(held.sum(), train.sum()) >= _LEAST_PART:
            folds.append((np.flatnonzero(train), np.flatnonzero(held)))
    return folds


def held_out_split(x: np.ndarray, groups: np.ndarray | None, time: np.ndarray | None, random_state: int) -> Fold:
    """One fold under the default settings. It holds out nothing if the table cannot spare any rows."""
    folds = held_out_folds(x, groups, time, RecipeSettings(folds=1, random_state=random_state))
    return folds[0] if folds else (np.arange(len(x)), np.arange(0))
