"""`jax.jit` for the programs that a user waits for. A later process loads them, and neither traces nor compiles."""

import collections
import functools
import hashlib
import os
import pickle
import platform
import threading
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
def _environment() -> bytes:
    """Changes with any code, library or processor that a compiled program depends on."""
    device, instructions = jax.local_devices()[0], np.show_config("dicts")["SIMD Extensions"]
    versions = [metadata.version(name) for name in ("jax", "jaxlib", "flax", "optax")]
    machine = (
        platform.python_version(),
        platform.machine(),
        instructions,
        device.device_kind,
        device.client.platform_version,
    )
    digest = hashlib.sha256(repr((versions, machine, os.environ.get("XLA_FLAGS"))).encode())
    for package in (Path(__file__).parents[1], Path(tfmjax_kernels.__file__).parent):
        for source in sorted(package.rglob("*.py")):
            digest.update(source.read_bytes())
    return digest.digest()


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
        name = self._function.__module__, self._function.__qualname__
        key = hashlib.sha256(_environment() + repr((name, structure, shapes, static, settings)).encode()).hexdigest()
        if stored := cache.read(key):
            _load_lapack()
            payload, inputs, outputs = pickle.loads(zlib.decompress(stored))
            return serialize_executable.deserialize_and_load(payload, inputs, outputs, None, jax.local_devices()[:1])

        def flat(*leaves: Any) -> Result:
            return self._function(*jax.tree.unflatten(structure, leaves), **dict(static))

        jitted = jax.jit(flat, compiler_options=_compiler_options(busy=self._busy))
        compiled = jitted.lower(*(jax.ShapeDtypeStruct(*each) for each in shapes)).compile()
        cache.write(key, zlib.compress(pickle.dumps(serialize_executable.serialize(compiled)), 1))
        return compiled
