"""The sizes that the model runs at. NumPy takes any. Each costs XLA a compilation, so it gets a few padded ones."""

import jax
import numpy as np

from tfmjax.model.features import level_priority
from tfmjax.threads import cores

EXACT_ROWS = 4096
EXPERT_ROWS = 2432
THREADED_ROWS = 400  # On fewer, threads spend more on taking turns at the interpreter than they save.
_ROWS = (128, 384, 640, 1024, 1664, EXPERT_ROWS, 3200, EXACT_ROWS)
_COLUMNS = (8, 16, 32, 64, 128)
_FEW_SLOTS = 32


def compiled() -> bool:
    """Whether the model runs as XLA programs, as on an accelerator, or on NumPy."""
    return jax.default_backend() != "cpu"


def _bucket(rows: int) -> int:
    return next(size for size in _ROWS if size >= rows)


def padded_rows(rows: int, room: int = 0) -> int:
    return _bucket(max(rows, room)) if compiled() else rows


def padded_columns(columns: int) -> int:
    if not compiled():
        return max(columns, 1)
    return next((size for size in _COLUMNS if size >= columns), -(-columns // 128) * 128)


def padded_block(rows: int, size: int) -> int:
    """The length of a block of at most `size` rows."""
    return size if compiled() else max(rows, 1)


def level_slots(x: np.ndarray, categorical: np.ndarray) -> int:
    """A slot for each level that wants one, up to about one for every six rows."""
    wanted, most = 0, max(_bucket(len(x)) // 6, 160)
    for column, flag in zip(x.T, categorical, strict=True):
        repeats = np.unique(column[~np.isnan(column)], return_counts=True)[1]
        facts = (np.array([fact]) for fact in (len(repeats), repeats.sum(), flag))
        wanted += int(np.count_nonzero(level_priority(repeats[None], *facts)))
    if not compiled():
        return min(wanted, most)
    return _FEW_SLOTS if wanted <= _FEW_SLOTS else most


def query_block(queries: int = 0) -> int:
    """NumPy gets large blocks, since its threads take turns at each call, but enough of them for every core."""
    return 640 if compiled() else int(np.clip(-(-queries // cores()), 128, 512))
