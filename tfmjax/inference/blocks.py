"""Cutting rows into blocks, so that programs have one shape and memory beyond the result stays flat."""

import threading
from collections.abc import Callable
from typing import Any

import jax
import numpy as np

from tfmjax.threads import concurrently, single_threaded_blas


def in_blocks(function: Callable[[slice], Any], rows: int, size: int, *, threads: bool = True) -> Any:
    """What `function` makes of each block of rows, joined up as NumPy arrays. It may pad its results."""
    joined, lock = list[Any](), threading.Lock()

    def fill(start: int) -> None:
        block = slice(start, min(start + size, rows))
        result = jax.tree.map(np.asarray, function(block))
        with lock:
            if not joined:
                joined.append(jax.tree.map(lambda part: np.empty((rows, *part.shape[1:]), part.dtype), result))
        jax.tree.map(lambda whole, part: np.copyto(whole[block], part[: block.stop - start]), joined[0], result)

    starts = range(0, max(rows, 1), size)
    with single_threaded_blas():
        concurrently(fill, starts) if threads else list(map(fill, starts))
    return joined[0]
