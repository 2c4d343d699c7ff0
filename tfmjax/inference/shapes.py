"""Padded sizes. Each costs a compilation, so there are few; the solve is cubic in rows, so they are close."""

import jax
import numpy as np

from tfmjax.model.features import level_priority

EXACT_ROWS = 4096
EXPERT_ROWS = 2432
_ROWS = (128, 384, 640, 1024, 1664, EXPERT_ROWS, 3200, EXACT_ROWS)
_COLUMNS = (8, 16, 32, 64, 128)
_FEW_SLOTS = 32


def padded_rows(rows: int) -> int:
    return next(size for size in _ROWS if size >= rows)


def padded_columns(columns: int) -> int:
    return next((size for size in _COLUMNS if size >= columns), -(-columns // 128) * 128)


def level_slots(x: np.ndarray, categorical: np.ndarray) -> int:
    """Few slots, if they hold every level that wants one; otherwise one for every six rows."""
    wanted = 0
    for column, flag in zip(x.T, categorical, strict=True):
        repeats = np.unique(column[~np.isnan(column)], return_counts=True)[1]
        facts = (np.array([fact]) for fact in (len(repeats), repeats.sum(), flag))
        wanted += int(np.count_nonzero(level_priority(repeats[None], *facts)))
    return _FEW_SLOTS if wanted <= _FEW_SLOTS else max(padded_rows(len(x)) // 6, 160)


def query_block() -> int:
    """One size for any number of queries: another would round differently, and a row's forecast would depend on its
    batch. On a CPU, a larger block would delay a single row by more than it would speed up many.
    """
    return 64 if jax.default_backend() == "cpu" else 640
