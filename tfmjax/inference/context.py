"""One exact solve: a context that the model has read, ready for any number of queries."""

import dataclasses
from collections.abc import Callable
from contextlib import AbstractContextManager
from typing import Any, NamedTuple

import jax
import numpy as np
from jax.typing import DTypeLike
from jaxtyping import Array

from tfmjax.inference import shapes
from tfmjax.inference.compiling import program
from tfmjax.inference.rows import TrainingRows
from tfmjax.inference.threads import concurrently
from tfmjax.inference.units import Units
from tfmjax.model import Memory, Model, ModelConfig
from tfmjax.model.context import Context, prepare
from tfmjax.model.head import Head, Reading
from tfmjax.model.layers import cast
from tfmjax.model.rounds import Progress, Samples, draw_samples, run_rounds
from tfmjax.table import pad

_LEAST_HEADROOM = 3


def solver_precision() -> AbstractContextManager[object]:
    """Allows float64, except on TPUs, which lack it."""
    return jax.enable_x64(jax.default_backend() != "tpu")


def _prepare_and_sample(
    arrays: tuple[Array, Array, Array, Array, Array], slots: int, config: ModelConfig
) -> tuple[Context, Samples]:
    context = prepare(*arrays, slots=slots)
    return context, draw_samples(context, config)


def _rounds_in(samples: Samples, dtype: DTypeLike) -> Progress:
    return run_rounds(cast(samples, dtype))


_prepare = program(_prepare_and_sample, static_argnames=("slots", "config"))
_rounds = program(_rounds_in, static_argnames="dtype")
_absorb = program(Model.absorb)
_attend = program(Model.attend, busy=True)
_quantiles = program(Head.__call__, busy=True)


class Frame(NamedTuple):
    """How a table is put to the model, which sees `(y - centre) / scale`. Scales may be negative."""

    units: Units
    centre: float
    scale: float

    @classmethod
    def of(cls, rows: TrainingRows, view: int) -> "Frame":
        """Views after the first mirror the target and some columns. The table is the same; the errors differ."""
        units, reach = Units.of(rows.x), np.abs(rows.y - rows.y[0]).max() or 1.0
        y = (rows.y - rows.y[0]) / reach
        if view:
            # Each column's sign follows from its own values, so the order of the columns still does not matter.
            agreeing = np.count_nonzero(units.standardise(rows.x) * (y - y.mean())[:, None] > 0, axis=0)
            units = units._replace(scale=units.scale * np.where((agreeing >> (view - 1) // 2) & 1 == view % 2, -1, 1))
        return cls(units, rows.y[0] + reach * y.mean(), reach * (y.std() or 1.0) * (-1) ** view)

    def features(self, x: np.ndarray, rows: int) -> np.ndarray:
        return pad(self.units.standardise(x), (rows, shapes.padded_columns(x.shape[1])))

    def targets(self, y: np.ndarray | None, rows: int) -> np.ndarray:
        return np.full(rows, np.nan) if y is None else pad((y - self.centre) / self.scale, (rows,))


@dataclasses.dataclass(frozen=True)
class ReadContext:
    model: Model
    memory: Memory
    frame: Frame

    @property
    def typical_error(self) -> float:
        return abs(self.frame.scale) * float(self.memory.scale.size)

    def _each_block(self, answer: Callable[..., Any], x: np.ndarray, opinion: np.ndarray | None) -> Any:
        """What `answer` makes of each padded block of rows, joined up."""
        size = shapes.query_block()
        padded = -(-len(x) // size) * size
        features, opinions = self.frame.features(x, padded), self.frame.targets(opinion, padded)

        def block(start: int) -> Any:
            with solver_precision():
                return answer(features[start : start + size], opinions[start : start + size])

        blocks = jax.device_get(concurrently(block, range(0, padded, size)))
        return jax.tree.map(lambda *parts: np.concatenate(parts)[: len(x)], *blocks)

    def readings(self, x: np.ndarray, *, strangers: bool) -> Reading:
        return self._each_block(lambda *block: _attend(self.model, self.memory, *block, np.bool_(strangers)), x, None)

    def quantiles(
        self, x: np.ndarray, opinion: np.ndarray | None = None, head: Head | None = None
    ) -> tuple[np.ndarray, np.ndarray]:
        """Ordered quantiles, and whether each row has twins in the context."""
        # A fine-tuned head has learned the first view's side of the target, and does not know the mirrored one.
        head = head if head and self.frame.scale > 0 else self.model.head

        def answer(*block: np.ndarray) -> tuple[Array, Array]:
            reading = _attend(self.model, self.memory, *block, np.False_)
            return _quantiles(head, reading, self.memory.scale, self.memory.target.knots), reading.has_twins

        quantiles, has_twins = self._each_block(answer, x, opinion)
        # Rounding may cross two quantiles by a hair.
        ordered = np.maximum.accumulate(quantiles, axis=1).astype(float)
        return self.frame.centre + self.frame.scale * (ordered if self.frame.scale > 0 else ordered[:, ::-1]), has_twins


def steer(
    config: ModelConfig,
    rows: TrainingRows,
    frame: Frame,
    opinion: np.ndarray | None = None,
    room: int = 0,
    progress: Progress | None = None,
) -> tuple[Context, Progress | None]:
    """The context, and its sampled rounds: in float32, unless they find less noise than float32 can solve for.

    `progress`, from other rows of the same table, takes the place of these rows' own rounds.
    """
    size = shapes.padded_rows(max(len(rows), room))
    x = frame.features(rows.x, size)
    categorical, weight = pad(rows.categorical, x.shape[1:], False), pad(rows.weight / rows.weight.mean(), (size,))
    y, opinion = frame.targets(rows.y, size), frame.targets(opinion, size)
    with solver_precision():
        slots = shapes.level_slots(x, categorical)
        context, samples = _prepare((x, y, categorical, weight, opinion), slots=slots, config=config)
        if progress or not config.solver:
            return context, progress
        progress, finest = _rounds(samples, dtype=np.dtype(np.float32)), samples.cells.bases.dtype
        if progress.projection.dtype != finest and float(progress.headroom) < _LEAST_HEADROOM:
            progress = _rounds(samples, dtype=finest)
    return context, progress


def read_context(
    model: Model,
    rows: TrainingRows,
    view: int = 0,
    opinion: np.ndarray | None = None,
    room: int = 0,
    progress: Progress | None = None,
) -> ReadContext:
    """`opinion` is another model's mean for each row, made without that row. Queries then need theirs."""
    frame = Frame.of(rows, view)
    context, progress = steer(model.config, rows, frame, opinion, room, progress)
    with solver_precision():
        memory = _absorb(model, context, progress)
    # Otherwise a fit would return at once, and leave its time and its errors to the first forecast.
    return ReadContext(model, jax.block_until_ready(memory), frame)
