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
from importlib import metadata
from pathlib import Path
from typing import Any, Generic, TypeVar

import jax
import numpy as np
from jax.experimental import serialize_executable

import tfmjax_kernels
from tfmjax import cache

Result = TypeVar("Result")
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


def _load(key: str, outputs: Any) -> jax.stages.Compiled | None:
    if (stored := cache.read(key)) is None:
        return None
    _load_lapack()
    executable, inputs = pickle.loads(zlib.decompress(stored))
    return serialize_executable.deserialize_and_load(executable, inputs, outputs, None, jax.local_devices()[:1])


@functools.cache
def _load_lapack() -> None:
    """JAX binds LAPACK when it first lowers a factorisation, which a loaded program never makes it do."""
    jax.jit(jax.lax.linalg.cholesky).lower(np.eye(1, dtype=np.float32))


def _compiler_options(*, busy: bool) -> dict[str, Any]:
    """On a CPU these halve the compilation, at little cost to programs whose time goes on matrix products."""
    if jax.default_backend() != "cpu":
        return {}
    older_emitters = {"xla_cpu_use_fusion_emitters": False} if jax.__version_info__ < (0, 11) and not busy else {}
    return {"xla_backend_optimization_level": 1, "xla_cpu_prefer_vector_width": 512, **older_emitters}


class Program(Generic[Result]):
    """For outermost calls of a function of this package that closes over nothing. Keyword arguments are static.

    A `busy` program runs so often that it is worth twice the compilation to make it a sixth faster.
    """

    def __init__(self, function: Callable[..., Result], *, busy: bool = False) -> None:
        self._function, self._busy = function, busy
        self._compiled: dict[tuple, jax.stages.Compiled] = {}
        self._locks: dict[tuple, threading.Lock] = collections.defaultdict(threading.Lock)

    def __call__(self, *arguments: Any, **static: Any) -> Result:
        leaves, structure = jax.tree.flatten(arguments)
        shapes = tuple((leaf.shape, leaf.dtype) for leaf in leaves)
        settings = tuple(getattr(jax.config, name) for name in _SETTINGS)
        signature = structure, shapes, tuple(static.items()), settings
        with self._locks[signature]:  # Threads that need one program wait for a single compilation.
            if signature not in self._compiled:
                self._compiled[signature] = self._load_or_compile(*signature)
        return self._compiled[signature](*leaves)

    def _load_or_compile(self, structure: Any, shapes: tuple, static: tuple, settings: tuple) -> jax.stages.Compiled:
        """A call's entry names that of its lowered program, which outlives most changes to the source."""
        call = _key(
            _source(), self._function.__module__, self._function.__qualname__, structure, shapes, static, settings
        )
        if (entry := cache.read(call)) and (compiled := _load(*pickle.loads(entry))):
            return compiled

        def flat(*leaves: Any) -> Result:
            return self._function(*jax.tree.unflatten(structure, leaves), **dict(static))

        # What comes out of JAX's own cache cannot be stored again, and a new name is never found there.
        flat.__name__, options = f"tfmjax_{uuid.uuid4().hex}", _compiler_options(busy=self._busy)
        lowered = jax.jit(flat, compiler_options=options).lower(*(jax.ShapeDtypeStruct(*each) for each in shapes))
        key = _key(lowered.as_text().replace(flat.__name__, ""), shapes, self._function.__qualname__, options)
        if (compiled := _load(key, lowered.out_tree)) is None:
            compiled = lowered.compile()
            cache.write(key, zlib.compress(pickle.dumps(serialize_executable.serialize(compiled)[:2]), 1))
        cache.write(call, pickle.dumps((key, lowered.out_tree)))
        return compiled
