"""One exact solve: a context that the model has read, ready for any number of queries."""

import dataclasses
from collections.abc import Iterator
from contextlib import AbstractContextManager

import jax
import numpy as np

from tfmjax.inference import shapes
from tfmjax.inference.compiling import program
from tfmjax.inference.rows import TrainingRows
from tfmjax.inference.units import Units
from tfmjax.model import Memory, Model
from tfmjax.model.head import Head, Reading
from tfmjax.table import pad


def solver_precision() -> AbstractContextManager[object]:
    """Float64, except on TPUs, which lack it."""
    return jax.enable_x64(jax.default_backend() != "tpu")


_read = program(Model.read, static_argnames="slots")
_attend = program(Model.attend)
_quantiles = program(Head.__call__)


@dataclasses.dataclass(frozen=True)
class ReadContext:
    """The model saw `(y - centre) / scale`, where `scale` may be negative."""

    model: Model
    memory: Memory
    units: Units
    centre: float
    scale: float

    @property
    def typical_error(self) -> float:
        return abs(self.scale) * float(self.memory.scale.size)

    def prepare(self, x: np.ndarray, rows: int) -> np.ndarray:
        return pad(self.units.standardise(x), (rows, len(self.memory.columns.live)))

    def readings(self, x: np.ndarray, *, strangers: bool = False) -> Iterator[tuple[int, Reading]]:
        """The number of rows in each padded block of `x`, and the block's reading."""
        size = shapes.query_block(len(x))
        for block in np.split(x, range(size, len(x), size)):
            with solver_precision():
                reading = _attend(self.model, self.memory, self.prepare(block, size), np.bool_(strangers))
            yield len(block), reading

    def quantiles(self, x: np.ndarray, head: Head | None = None) -> tuple[np.ndarray, np.ndarray]:
        """Ordered quantiles, and whether each row has twins in the context."""
        quantiles, has_twins = [], []
        for rows, reading in self.readings(x):
            with solver_precision():
                block = _quantiles(head or self.model.head, reading, self.memory.scale, self.memory.target.knots)
            quantiles.append(np.asarray(block)[:rows])
            has_twins.append(np.asarray(reading.has_twins)[:rows])
        # Rounding may cross two quantiles by a hair.
        ordered = np.maximum.accumulate(np.concatenate(quantiles), axis=1).astype(float)
        return self.centre + self.scale * (ordered if self.scale > 0 else ordered[:, ::-1]), np.concatenate(has_twins)


def read_context(model: Model, rows: TrainingRows, view: int = 0) -> ReadContext:
    """Views after the first mirror the target and some columns. The table is the same; the errors differ."""
    units, reach = Units.of(rows.x), np.abs(rows.y - rows.y[0]).max() or 1.0
    y = (rows.y - rows.y[0]) / reach
    centre, scale = rows.y[0] + reach * y.mean(), reach * (y.std() or 1.0) * (-1) ** view
    x = units.standardise(rows.x)
    if view:
        # Each column's sign follows from its own values, so the order of the columns still does not matter.
        bit = (np.count_nonzero(x * (y - y.mean())[:, None] > 0, axis=0) >> (view - 1) // 2) & 1
        signs = np.where(bit == view % 2, -1.0, 1.0)
        units, x = units._replace(scale=units.scale * signs), x * signs
    padded, columns = shapes.padded_rows(len(x)), shapes.padded_columns(x.shape[1])
    arrays = (
        pad(x, (padded, columns)),
        pad((rows.y - centre) / scale, (padded,)),
        pad(rows.categorical, (columns,), False),
        pad(rows.weight / rows.weight.mean(), (padded,)),
    )
    with solver_precision():
        memory = _read(model, *arrays, slots=shapes.level_slots(x, rows.categorical))
    # Otherwise a fit would return at once, and leave its time and its errors to the first forecast.
    return ReadContext(model, jax.block_until_ready(memory), units, centre, scale)
