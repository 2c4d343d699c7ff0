"""How the model's programs share a CPU's cores."""

import functools
import importlib
import os
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager
from typing import TypeVar

import jax
from threadpoolctl import ThreadpoolController

Item = TypeVar("Item")
Result = TypeVar("Result")
_MOST_THREADS = 4  # Each holds one program's working memory.


@functools.cache
def _libraries() -> ThreadpoolController:
    importlib.import_module("scipy.linalg")  # JAX factorises with its BLAS, which must be loaded to be found.
    return ThreadpoolController()


def single_threaded_blas() -> AbstractContextManager[object]:
    """The solver's factorisations are small. BLAS's threads would spin after each, and take the cores from XLA's."""
    return _libraries().limit(limits=1, user_api="blas")


def concurrently(function: Callable[[Item], Result], items: Sequence[Item]) -> list[Result]:
    """For independent programs. XLA spreads one over the cores less well than threads spread several."""
    if len(items) < 2 or jax.default_backend() != "cpu":
        return [function(item) for item in items]
    with ThreadPoolExecutor(min(os.cpu_count() or 1, _MOST_THREADS)) as pool:
        return list(pool.map(lambda item: jax.block_until_ready(function(item)), items))
