"""Independent programs side by side. XLA spreads one program over a CPU's cores less well than threads spread two."""

import os
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

import jax

Item = TypeVar("Item")
Result = TypeVar("Result")
_MOST_THREADS = 4  # Each holds one program's working memory.


def concurrently(function: Callable[[Item], Result], items: Sequence[Item]) -> list[Result]:
    if len(items) < 2 or jax.default_backend() != "cpu":
        return [function(item) for item in items]
    with ThreadPoolExecutor(min(os.cpu_count() or 1, _MOST_THREADS)) as pool:
        return list(pool.map(lambda item: jax.block_until_ready(function(item)), items))
