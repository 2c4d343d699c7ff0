"""Traced programs on disk, beside JAX's persistent compilation cache.

That cache is looked up by the traced program, and tracing the model takes a new process longer than a small fit does.
"""

import contextlib
import functools
import hashlib
import pickle
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

import flax
import jax
from jax import export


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


def traced_once(function: Callable[..., Any]) -> Callable[..., Any]:
    """For use under `jax.jit`, on a function of this package that closes over nothing. Keywords must be static."""

    @functools.wraps(function)
    def call(*arguments: Any, **static: Any) -> Any:
        if (folder := _folder()) is None:
            return function(*arguments, **static)
        leaves, structure = jax.tree.flatten(arguments)
        types = [jax.typeof(leaf) for leaf in leaves]
        modes = jax.default_backend(), jax.config.jax_enable_x64, jax.config.jax_default_matmul_precision
        key = repr((function.__module__, function.__qualname__, structure, types, static, modes))
        path = folder / hashlib.sha256(_code_digest() + key.encode()).hexdigest()
        try:
            serialised, results = pickle.loads(path.read_bytes())
        except (OSError, EOFError, pickle.UnpicklingError):
            structures = []

            def flat(*leaves: jax.Array) -> list[jax.Array]:
                outputs, tree = jax.tree.flatten(function(*structure.unflatten(leaves), **static))
                structures.append(tree)
                return outputs

            shapes = (jax.ShapeDtypeStruct(each.shape, each.dtype) for each in types)
            serialised, results = export.export(jax.jit(flat))(*shapes).serialize(), structures[0]
            _keep(path, pickle.dumps((serialised, results)))
        return results.unflatten(export.deserialize(serialised).call(*leaves))

    return call
