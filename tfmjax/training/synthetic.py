"""The prior that a run names: imported, checked against the shapes, and fingerprinted."""

import functools
import hashlib
import pkgutil
from collections.abc import Iterable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import PRNGKeyArray

from tfmjax.table import Shape, Table


def abstract_table(shape: Shape) -> Table:
    """The shape and type of each field of a training table."""
    field: Any = functools.partial(jax.ShapeDtypeStruct, dtype=np.float32)
    return Table(
        x=field((shape.rows, shape.columns)),
        y=field((shape.rows,)),
        categorical=field((shape.columns,), dtype=bool),
        query_x=field((shape.queries, shape.columns)),
        query_y=field((shape.queries,)),
    )


class Prior:
    """The function `(key, shape) -> Table` at the import path `path`."""

    def __init__(self, path: str) -> None:
        try:
            self._function = pkgutil.resolve_name(path)
        except (ImportError, AttributeError, ValueError) as error:
            raise ValueError(f"Cannot import the prior {path!r}: {error}") from error
        if not callable(self._function):
            raise ValueError(f"The prior {path!r} is not a function; name one as package.module.function.")

    def fingerprint(self, shapes: Iterable[Shape]) -> str:
        """A hash of the traced computation, which only one version of JAX is sure to repeat.

        Unlike a hash of a source file, it follows every function and constant that the prior uses, and no comment.
        """
        digest = hashlib.sha256()
        for shape in shapes:
            with jax.enable_x64(False):
                traced = jax.jit(self.draw, static_argnums=1).trace(jax.eval_shape(jax.random.key, 0), shape)
            digest.update(traced.lower(lowering_platforms=("cpu",)).as_text().encode())
        return digest.hexdigest()[:16]

    def draw(self, key: PRNGKeyArray, shape: Shape) -> Table:
        table, wanted = self._function(key, shape), abstract_table(shape)
        if not isinstance(table, Table):
            raise ValueError(f"The prior must return a tfmjax.table.Table, not {type(table).__name__}.")
        for name, field, like in zip(Table._fields, table, wanted, strict=True):
            if jnp.shape(field) != like.shape:
                raise ValueError(f"For {shape}, the prior's {name} has shape {jnp.shape(field)}, not {like.shape}.")
        return jax.tree.map(lambda field, like: jnp.asarray(field, like.dtype), table, wanted)
