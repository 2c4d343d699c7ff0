"""A context that the model has read, ready for any number of queries."""

import dataclasses
from collections.abc import Iterator
from contextlib import AbstractContextManager

import jax
import numpy as np

from tfmjax.inference import shapes
from tfmjax.inference.support import Support
from tfmjax.inference.units import Units
from tfmjax.model import Memory, Model
from tfmjax.scores import LEVELS

BLOCK = 320


def solver_precision() -> AbstractContextManager[object]:
    """Float64, except on TPUs, which lack it."""
    return jax.enable_x64(jax.default_backend() != "tpu")


_read = jax.jit(Model.read, static_argnames="slots")


@jax.jit
def _answer(model: Model, memory: Memory, x: jax.Array) -> jax.Array:
    with jax.default_matmul_precision("highest"):
        return model.head(model.attend(memory, x), memory.scale, memory.target.knots)


@dataclasses.dataclass(frozen=True)
class FittedContext:
    model: Model
    memory: Memory
    units: Units
    centre: float
    scale: float
    support: Support

    def blocks(self, x: np.ndarray) -> Iterator[tuple[slice, np.ndarray]]:
        for start in range(0, len(x), BLOCK):
            block = self.units.standardise(x[start : start + BLOCK])
            yield slice(start, start + len(block)), shapes.pad(block, (BLOCK, len(self.memory.columns.live)))

    def quantiles(self, x: np.ndarray) -> np.ndarray:
        out = np.empty((len(x), len(LEVELS)))
        with solver_precision():
            for rows, block in self.blocks(x):
                standardised = np.asarray(_answer(self.model, self.memory, block), float)[: rows.stop - rows.start]
                quantiles = self.centre + self.scale * np.maximum.accumulate(standardised, axis=1)
                out[rows] = self.support.settle(quantiles, 0.05 * self.scale * float(self.memory.scale.size))
        return out


def fit_context(
    model: Model, x: np.ndarray, categorical: np.ndarray, y: np.ndarray, weight: np.ndarray | None = None
) -> FittedContext:
    units, centre, scale = Units.of(x), y.mean(), y.std()
    x = units.standardise(x)
    rows, columns = shapes.padded_rows(len(x)), shapes.padded_columns(x.shape[1])
    weight = np.ones(len(y)) if weight is None else weight / weight.mean()
    with solver_precision():
        memory = _read(
            model,
            shapes.pad(x, (rows, columns)),
            shapes.pad((y - centre) / scale, (rows,)),
            shapes.pad(categorical, (columns,), False),
            shapes.pad(weight, (rows,)),
            slots=shapes.level_slots(x, categorical),
        )
    return FittedContext(model, memory, units, centre, scale, Support.of(y))
