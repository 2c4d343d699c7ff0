"""`jax.jit` for the programs that a user waits for. A later process loads them, and neither traces nor compiles."""

import collections
import functools
import hashlib
import os
import pickle
import platform
import threading
import uuid
import zlib
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import AbstractContextManager
from importlib import metadata
from pathlib import Path
from typing import Any, Generic, TypeVar

import jax
import numpy as np
from jax.experimental import serialize_executable

import tfmjax_kernels
from tfmjax import cache
from tfmjax.inference import shapes as sizes
from tfmjax.model.backend import compiler_options, with_numpy
from tfmjax.threads import cores

Result = TypeVar("Result")
_pending: set[Future] = set()
_SETTINGS = ("jax_enable_x64", "jax_default_matmul_precision", "jax_default_prng_impl")


@functools.cache
def _machine() -> tuple:
    """The libraries and the processor that a compiled program depends on."""
    device, instructions = jax.local_devices()[0], np.show_config("dicts")["SIMD Extensions"]
    versions = [metadata.version(name) for name in ("jax", "jaxlib", "flax", "optax")]
    hardware = platform.machine(), instructions, device.device_kind, device.client.platform_version
    return versions, platform.python_version(), hardware, os.environ.get("XLA_FLAGS")


@functools.cache
def _source() -> str:
    packages = Path(__file__).parents[1], Path(tfmjax_kernels.__file__).parent
    return _key([file.read_bytes() for package in packages for file in sorted(package.rglob("*.py"))])


def _key(*parts: Any) -> str:
    return hashlib.sha256(repr((_machine(), parts)).encode()).hexdigest()


def _load(stored: bytes, result: Any) -> jax.stages.Compiled:
    _load_lapack()
    executable, inputs = pickle.loads(zlib.decompress(stored))
    outputs, devices = jax.tree.structure(result), jax.local_devices()[:1]
    return serialize_executable.deserialize_and_load(executable, inputs, outputs, None, devices)


def _compile(lowered: jax.stages.Lowered, key: str) -> jax.stages.Compiled:
    compiled = lowered.compile()
    cache.write(key, zlib.compress(pickle.dumps(serialize_executable.serialize(compiled)[:2]), 1))
    return compiled


@functools.cache
def _pool() -> ThreadPoolExecutor:
    """Tracing holds the interpreter's lock and XLA does not, so one thread traces while these compile."""
    return ThreadPoolExecutor(cores())


def _submit(task: Callable[..., jax.stages.Compiled], *arguments: Any) -> Future[jax.stages.Compiled]:
    x64 = jax.enable_x64(jax.config.jax_enable_x64)  # type: ignore[attr-defined]

    def run() -> jax.stages.Compiled:
        with x64:  # The setting belongs to a thread.
            return task(*arguments)

    _pending.add(future := _pool().submit(run))
    future.add_done_callback(_pending.discard)
    return future


def wait_for_programs() -> None:
    for future in list(_pending):
        future.result()


@functools.cache
def _load_lapack() -> None:
    """JAX binds LAPACK when it first lowers a factorisation, which a loaded program never makes it do."""
    jax.jit(jax.lax.linalg.cholesky).lower(np.eye(1, dtype=np.float32))


class Program(Generic[Result]):
    """For outermost calls of a function of this package that closes over nothing. Keyword arguments are static."""

    def __init__(self, function: Callable[..., Result]) -> None:
        self._function = function
        self._programs: dict[tuple, tuple[Result, Future[jax.stages.Compiled]]] = {}
        self._locks: dict[tuple, threading.Lock] = collections.defaultdict(threading.Lock)

    def __call__(self, *arguments: Any, **static: Any) -> Result:
        leaves, structure = jax.tree.flatten(arguments)
        return self._start(leaves, structure, static)[1].result()(*leaves)

    def ahead(self, *arguments: Any, **static: Any) -> Result:
        """Starts compiling in the background, and gives the result's shapes, from which the next program can start."""
        return self._start(*jax.tree.flatten(arguments), static)[0]

    def _start(self, leaves: list, structure: Any, static: dict[str, Any]) -> tuple[Result, Future]:
        shapes = tuple((leaf.shape, leaf.dtype) for leaf in leaves)
        signature = structure, shapes, tuple(static.items()), tuple(getattr(jax.config, name) for name in _SETTINGS)
        with self._locks[signature]:  # Threads that need one program wait for a single compilation.
            if signature not in self._programs:
                self._programs[signature] = self._load_or_compile(*signature)
        return self._programs[signature]

    def _load_or_compile(self, structure: Any, shapes: tuple, static: tuple, settings: tuple) -> tuple[Result, Future]:
        """A call's entry names that of its lowered program, which outlives most changes to the source."""
        name, options = (self._function.__module__, self._function.__qualname__), compiler_options()
        call = _key(_source(), name, structure, shapes, static, settings)
        if entry := cache.read(call):
            key, result = pickle.loads(entry)
            if stored := cache.read(key):
                return result, _submit(_load, stored, result)

        def flat(*leaves: Any) -> Result:
            return self._function(*jax.tree.unflatten(structure, leaves), **dict(static))

        # What comes out of JAX's own cache cannot be stored again, and a new name is never found there.
        flat.__name__ = f"tfmjax_{uuid.uuid4().hex}"
        lowered = jax.jit(flat, compiler_options=options).lower(*(jax.ShapeDtypeStruct(*each) for each in shapes))
        result = jax.tree.map(lambda each: jax.ShapeDtypeStruct(each.shape, each.dtype), lowered.out_info)
        key = _key(lowered.as_text().replace(flat.__name__, ""), shapes, name, options)
        cache.write(call, pickle.dumps((key, result)))
        stored = cache.read(key)
        return result, _submit(_load, stored, result) if stored else _submit(_compile, lowered, key)


class Stage(Program[Result]):
    """A part of the model: a program on an accelerator, and a plain call on NumPy arrays on a CPU."""

    def __call__(self, *arguments: Any, **static: Any) -> Result:
        if sizes.compiled():
            with gp_precision():
                return super().__call__(*arguments, **static)
        with with_numpy():
            return self._function(*arguments, **static)


def gp_precision() -> AbstractContextManager[object]:
    """Allows float64, except on TPUs, which lack it."""
    return jax.enable_x64(jax.default_backend() != "tpu")
