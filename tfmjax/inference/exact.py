"""An expert: the model, conditioned on as many rows as one exact GP solve takes."""

import dataclasses
from collections.abc import Callable
from typing import Any

import jax
import numpy as np
from jax.typing import DTypeLike
from jaxtyping import Array

from tfmjax.inference import shapes
from tfmjax.inference.blocks import in_blocks
from tfmjax.inference.compiling import Stage, gp_precision
from tfmjax.inference.rows import TrainingRows
from tfmjax.inference.units import Scaling
from tfmjax.model import ContextCache, Model, ModelConfig
from tfmjax.model.arrays import cast
from tfmjax.model.context import Context, prepare
from tfmjax.model.gp.updates import Samples, UpdateState, draw_samples, run_updates
from tfmjax.model.head import Head, HeadInputs
from tfmjax.table import pad

_LEAST_HEADROOM = 3  # Noise within this factor of float32's jitter may be the jitter's own.


@Stage
def _prepare(*arrays: Array, slots: int, config: ModelConfig) -> tuple[Context, Samples]:
    context = prepare(*arrays, slots=slots)
    return context, draw_samples(context, config)


@Stage
def _run_updates(samples: Samples, *, dtype: DTypeLike) -> UpdateState:
    return run_updates(cast(samples, dtype))


_encode = Stage(Model.encode)
_decode = Stage(Model.decode)
_head = Stage(Head.__call__)


@dataclasses.dataclass(frozen=True)
class Expert:
    model: Model
    cache: ContextCache
    scaling: Scaling

    @property
    def typical_error(self) -> float:
        return abs(self.scaling.scale) * float(self.cache.gp.scale.size)

    def decode(
        self,
        x: np.ndarray,
        global_mean: np.ndarray | None = None,
        then: Callable[[HeadInputs], Any] = lambda inputs: inputs,
        *,
        leave_out: bool = False,
    ) -> Any:
        """The head's inputs for the rows `x`, or what `then` makes of them."""
        size = shapes.query_block()

        def answer(block: slice) -> Any:
            length = shapes.padded_block(len(x[block]), size)
            means = None if global_mean is None else global_mean[block]
            queries = self.scaling.features(x[block], length), self.scaling.targets(means, length)
            return then(_decode(self.model, self.cache, *queries, np.bool_(leave_out)))

        return in_blocks(answer, len(x), size)

    def quantiles(
        self, x: np.ndarray, global_mean: np.ndarray | None = None, head: Head | None = None
    ) -> tuple[np.ndarray, np.ndarray]:
        """Ordered quantiles, and whether each row has duplicates in the context."""
        # A fine-tuned head has learned the first member's side of the target, and does not know the mirrored one.
        centre, scale = self.scaling.centre, self.scaling.scale
        head = head if head and scale > 0 else self.model.head

        def finish(inputs: HeadInputs) -> tuple[np.ndarray, Array]:
            # Rounding may cross two quantiles by a hair.
            ordered = np.maximum.accumulate(_head(head, inputs, self.cache.gp.scale, self.cache.target.knots), axis=1)
            return centre + scale * ordered[:, :: 1 if scale > 0 else -1].astype(float), inputs.has_duplicates

        return self.decode(x, global_mean, finish)


def padded(
    rows: TrainingRows, scaling: Scaling, global_mean: np.ndarray | None = None, room: int = 0
) -> tuple[tuple[np.ndarray, ...], int]:
    """The arrays that `prepare` takes, and its number of level slots."""
    size = shapes.padded_rows(len(rows), room)
    x = scaling.features(rows.x, size)
    categorical, weight = pad(rows.categorical, x.shape[1:], False), pad(rows.weight / rows.weight.mean(), (size,))
    y, global_mean = scaling.targets(rows.y, size), scaling.targets(global_mean, size)
    return (x, y, categorical, weight, global_mean), shapes.level_slots(x, categorical)


def precisions() -> list[np.dtype]:
    """Those that the GP may run in, the fastest first."""
    with gp_precision():
        return sorted({np.dtype(np.float32), np.dtype(jax.dtypes.canonicalize_dtype(float))})


def compile_ahead(model: Model, arrays: tuple[np.ndarray, ...], slots: int, dtype: np.dtype) -> None:
    """Starts on all of an expert's programs, which then compile side by side."""
    if not shapes.compiled():
        return
    with gp_precision():
        context, samples = _prepare.ahead(*arrays, slots=slots, config=model.config)
        cache = _encode.ahead(model, context, _run_updates.ahead(samples, dtype=dtype) if model.config.solver else None)
        queries = np.empty((shapes.query_block(), arrays[0].shape[1]))
        inputs = _decode.ahead(model, cache, queries, queries[:, 0], np.False_)
        _head.ahead(model.head, inputs, cache.gp.scale, cache.target.knots)


def prepare_context(config: ModelConfig, arrays: tuple[np.ndarray, ...], slots: int) -> tuple[Context, Samples]:
    return _prepare(*arrays, slots=slots, config=config)


def fit_hyperparameters(samples: Samples) -> UpdateState:
    """In float32, unless the updates find less noise than float32 can solve for."""
    for dtype in precisions():
        state = _run_updates(samples, dtype=dtype)
        if float(state.headroom) >= _LEAST_HEADROOM:
            break
    return state


def fit_expert(
    model: Model,
    rows: TrainingRows,
    member: int = 0,
    global_mean: np.ndarray | None = None,
    room: int = 0,
    updates: UpdateState | None = None,
) -> Expert:
    """`global_mean` is a sparse GP's for each row, made without that row. Queries then need theirs.

    `updates`, from other rows of the same table, take the place of these rows' own.
    """
    model, scaling = model if shapes.compiled() else jax.tree.map(np.asarray, model), Scaling.of(rows, member)
    arrays, slots = padded(rows, scaling, global_mean, room)
    compile_ahead(model, arrays, slots, precisions()[0])
    context, samples = prepare_context(model.config, arrays, slots)
    if model.config.solver and updates is None:
        updates = fit_hyperparameters(samples)
    if updates and updates.projection.dtype != precisions()[0]:
        compile_ahead(model, arrays, slots, updates.projection.dtype)
    # Without the wait, a fit would return at once, and leave its time and its errors to the first forecast.
    return Expert(model, jax.block_until_ready(_encode(model, context, updates)), scaling)
