"""Traced programs on disk, beside JAX's persistent compilation cache.

That cache is looked up by the traced program, and tracing the model takes a new process longer than a small fit does.
"""

import contextlib
import functools
import hashlib
import sys
import tempfile
import threading
from collections.abc import Callable
from pathlib import Path
from typing import Any

import flax
import jax
from jax import export

_MODES = ("jax_enable_x64", "jax_default_matmul_precision")
_REGISTRY = threading.Lock()


@functools.cache
def _code_digest() -> bytes:
    """Changes with any code that a trace depends on."""
    digest = hashlib.sha256(f"{jax.__version__} {flax.__version__}".encode())
    for source in sorted(Path(__file__).parents[1].rglob("*.py")):
        digest.update(source.read_bytes())
    return digest.digest()


def _folder() -> Path | None:
    settings = jax.config.values
    cache = settings["jax_enable_compilation_cache"] and settings["jax_compilation_cache_dir"]
    return Path(cache, "tfmjax-traces") if cache and "://" not in cache else None


def _keep(path: Path, content: bytes) -> None:
    """Another process may be reading, so the file appears whole. A cache that cannot be written only costs time."""
    with contextlib.suppress(OSError):
        path.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=path.parent) as scratch:
            Path(scratch, "new").write_bytes(content)
            Path(scratch, "new").replace(path)


def _recall(path: Path) -> bytearray | None:
    with contextlib.suppress(OSError):
        checksum, content = (whole := path.read_bytes())[:32], whole[32:]
        return bytearray(content) if checksum == hashlib.sha256(content).digest() else None
    return None


@functools.cache
def _register(kind: type) -> None:
    export.register_namedtuple_serialization(kind, serialized_name=f"{kind.__module__}.{kind.__qualname__}")


def _register_results() -> None:
    """A stored trace names the tuples that it returns, and JAX builds only those that it has been told of."""
    with _REGISTRY:
        for name, module in list(sys.modules.items()):
            for kind in list(vars(module).values()) if name.startswith("tfmjax.") else ():
                if isinstance(kind, type) and hasattr(kind, "_fields") and kind.__module__ == name:
                    _register(kind)


def traced_once(function: Callable[..., Any]) -> Callable[..., Any]:
    """For use under `jax.jit`, on a function of this package that closes over nothing. Keywords must be static."""

    @functools.wraps(function)
    def call(*arguments: Any, **static: Any) -> Any:
        if (folder := _folder()) is None:
            return function(*arguments, **static)
        leaves, structure = jax.tree.flatten(arguments)
        shapes = [jax.ShapeDtypeStruct(leaf.shape, leaf.dtype) for leaf in leaves]
        modes = jax.default_backend(), *(jax.config.values[name] for name in _MODES)
        key = repr((function.__module__, function.__qualname__, structure, shapes, static, modes))
        path = folder / hashlib.sha256(_code_digest() + key.encode()).hexdigest()
        _register_results()
        if (trace := _recall(path)) is None:
            flat = jax.jit(lambda *leaves: function(*jax.tree.unflatten(structure, leaves), **static))
            trace = export.export(flat)(*shapes).serialize()
            _keep(path, hashlib.sha256(trace).digest() + trace)
        return export.deserialize(trace).call(*leaves)

    return call
