"""How the model's programs share a CPU's cores."""

import contextlib
import contextvars
import functools
import importlib
import os
import threading
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any, TypeVar

import jax
import psutil
from threadpoolctl import ThreadpoolController

Item = TypeVar("Item")
Result = TypeVar("Result")
_BYTES_PER_THREAD = 2**31  # Each holds one program's working memory, and leaves as much to the rest.
_WORKER = "tfmjax-worker"
_blas_lock, _blas_limits = threading.Lock(), list[Any]()


@functools.cache
def _libraries() -> ThreadpoolController:
    importlib.import_module("scipy.linalg")  # The GP factorises with its BLAS, which must be loaded to be found.
    return ThreadpoolController()


@contextlib.contextmanager
def single_threaded_blas() -> Iterator[None]:
    """The model's products are small. BLAS's threads would spin after each, and take the cores from the others."""
    with _blas_lock:
        _blas_limits.append(None if _blas_limits else _libraries().limit(limits=1, user_api="blas"))
    try:
        yield
    finally:
        # The limit holds for the whole process. Whichever fit ends last undoes what the first one did.
        with _blas_lock:
            if limit := _blas_limits.pop():
                limit.restore_original_limits()


@functools.cache
def cores() -> int:
    """How many programs may run or compile at once, for the cores and the memory that this process may use."""
    from joblib import cpu_count  # It heeds affinity and a container's quota.

    memory = [psutil.virtual_memory().total]
    with contextlib.suppress(OSError, ValueError):  # Only a Linux container with a limit has a number there.
        memory.append(int(Path("/sys/fs/cgroup/memory.max").read_text()))
    return max(min(cpu_count(), min(memory) // _BYTES_PER_THREAD), 1)


@functools.cache
def _pool(process: int) -> ThreadPoolExecutor:
    """One for each process, since a forked child has none of its parent's threads."""
    return ThreadPoolExecutor(cores(), _WORKER)


def concurrently(function: Callable[[Item], Result], items: Sequence[Item]) -> list[Result]:
    """For independent pieces of work on a CPU. Within one of them, further calls take their items in turn."""
    if (
        len(items) < 2
        or cores() < 2
        or jax.default_backend() != "cpu"
        or threading.current_thread().name.startswith(_WORKER)
    ):
        return [function(item) for item in items]
    context = contextvars.copy_context()
    with single_threaded_blas():
        return list(_pool(os.getpid()).map(lambda item: context.copy().run(function, item), items))
