"""An expert: the model, conditioned on as many rows as one exact GP solve takes."""

import dataclasses
import functools
from collections.abc import Callable
from typing import Any, Self

import jax
import numpy as np
from jaxtyping import Array

from tfmjax.inference import shapes
from tfmjax.inference.blocks import in_blocks
from tfmjax.inference.compiling import Stage, gp_precision
from tfmjax.inference.end_atoms import knot_factors
from tfmjax.inference.hyperparameters import fit_hyperparameters, precisions, updates_ahead
from tfmjax.inference.rows import TrainingRows
from tfmjax.inference.taper import Extremes, Taper
from tfmjax.inference.units import Scaling
from tfmjax.model import ContextCache, Model
from tfmjax.model.context import Context, prepare
from tfmjax.model.gp import paths
from tfmjax.model.gp.updates import UpdateState
from tfmjax.model.head import Head, HeadInputs
from tfmjax.model.regression import locate_queries
from tfmjax.model.targets import UNWARPED
from tfmjax.table import pad

_prepare = Stage(prepare)
_encode = Stage(Model.encode)
_extend = Stage(Model.extend)
_decode = Stage(Model.decode)
_head = Stage(Head.outputs)
_solve_paths = Stage(paths.coefficients)


@Stage
def _errors(context: Context, cache: ContextCache) -> Array:
    """Leave-one-out, in the target's own scale."""
    return cache.target.scale * (
        context.outcomes.warped[:, UNWARPED] - cache.gp.scale.warp.invert(cache.gp.left_out.means.warped)
    )


@Stage
def _loadings(model: Model, cache: ContextCache, draws: paths.Draws, solved: Array, x: Array) -> Array:
    assert cache.gp.regression is not None
    points = locate_queries(model.guide, cache.gp.regression, cache.expand(x)[1])[0]
    return paths.loadings(cache.gp.regression.posterior, draws, solved, points)


@dataclasses.dataclass(frozen=True)
class Expert:
    model: Model
    cache: ContextCache
    scaling: Scaling
    updates: UpdateState | None
    mean_weight: float
    taper: Taper

    @functools.cached_property
    def head_scaling(self) -> Scaling:
        """The model standardises the targets that it is given once more, and its head answers in those units."""
        centre, scale, target = self.scaling.centre, self.scaling.scale, self.cache.target
        return self.scaling._replace(centre=centre + scale * float(target.centre), scale=scale * float(target.scale))

    @property
    def typical_error(self) -> float:
        return abs(self.head_scaling.scale) * float(self.cache.gp.scale.size)

    def decode(
        self,
        x: np.ndarray,
        global_mean: np.ndarray | None = None,
        then: Callable[[HeadInputs], Any] = lambda inputs: inputs,
        *,
        leave_out: bool = False,
    ) -> Any:
        """The head's inputs for the rows `x`, or what `then` makes of them."""

        def answer(queries: np.ndarray, block: slice) -> Any:
            means = self.scaling.targets(None if global_mean is None else global_mean[block], len(queries))
            return then(_decode(self.model, self.cache, queries, means, np.bool_(leave_out)))

        return self._in_blocks(answer, x)

    def _in_blocks(self, function: Callable[[np.ndarray, slice], Any], x: np.ndarray) -> Any:
        def answer(block: slice) -> Any:
            return function(self.scaling.features(x[block], shapes.padded_block(len(x[block]), size)), block)

        return in_blocks(answer, len(x), size := shapes.query_block(len(x)))

    def quantiles(
        self, x: np.ndarray, global_mean: np.ndarray | None = None, head: Head | None = None, *, leave_out: bool = False
    ) -> tuple[np.ndarray, np.ndarray]:
        """Ordered quantiles, and whether each row has duplicates in the context."""
        # A fine-tuned head has learned the first member's side of the target, and does not know the mirrored one.
        centre, scale = self.head_scaling.centre, self.head_scaling.scale
        head = head if head and scale > 0 else self.model.head

        def finish(inputs: HeadInputs) -> tuple[np.ndarray, Array]:
            standard = np.asarray(_head(head, inputs, self.cache.gp.scale, self.cache.target.knots)[0])
            quantiles = np.sort(standard if scale > 0 else -standard).astype(float)  # Rounding may cross two by a hair.
            quantiles *= abs(scale)
            quantiles += centre
            return self.taper(quantiles), inputs.has_duplicates

        return self.decode(x, global_mean, finish, leave_out=leave_out)

    def refitted(self, rows: TrainingRows) -> "Expert":
        """On other rows of the same table, with the hyperparameters that it has."""
        context = prepare_context(*padded(rows, self.scaling))
        return _calibrated(_encoded(self.model, rows, self.scaling, context, self.updates), context, rows.x)

    def extended(self, rows: TrainingRows) -> Self:
        """With more rows in its final GP."""
        size = shapes.padded_rows(len(rows))
        x, y = self.scaling.features(rows.x, size), self.scaling.targets(rows.y, size)
        cache = _extend(self.model, self.cache, x, y, pad(rows.weight / self.mean_weight, (size,)))
        return dataclasses.replace(self, cache=cache)

    def loadings(self, random: np.random.Generator) -> Callable[[np.ndarray], np.ndarray]:
        """A function from rows to vectors, whose products are the correlations of the rows' errors."""
        if (regression := self.cache.gp.regression) is None:
            return no_loadings
        solved = _solve_paths(regression.posterior, draws := paths.Draws.of(regression.posterior, random))
        return lambda x: self._in_blocks(
            lambda queries, _: _loadings(self.model, self.cache, draws, solved, queries), x
        )


def no_loadings(x: np.ndarray) -> np.ndarray:
    return np.zeros((len(x), paths.PATHS))


def padded(
    rows: TrainingRows, scaling: Scaling, global_mean: np.ndarray | None = None, room: int = 0
) -> tuple[tuple[np.ndarray, ...], int]:
    """The arrays that `prepare` takes, and its number of level slots."""
    size = shapes.padded_rows(len(rows), room)
    x = scaling.features(rows.x, size)
    categorical, weight = pad(rows.categorical, x.shape[1:], False), pad(rows.weight / rows.weight.mean(), (size,))
    y, global_mean = scaling.targets(rows.y, size), scaling.targets(global_mean, size)
    return (x, y, categorical, weight, global_mean), shapes.level_slots(x, categorical)


def compile_ahead(model: Model, arrays: tuple[np.ndarray, ...], slots: int, dtype: np.dtype) -> None:
    """Starts on all of an expert's programs, which then compile side by side."""
    if not shapes.compiled():
        return
    with gp_precision():
        context = _prepare.ahead(*arrays, slots=slots)
        cache = _encode.ahead(
            model, context, updates_ahead(context, model.config, dtype) if model.config.solver else None
        )
        queries = np.empty((shapes.query_block(), arrays[0].shape[1]))
        inputs = _decode.ahead(model, cache, queries, queries[:, 0], np.False_)
        _head.ahead(model.head, inputs, cache.gp.scale, cache.target.knots)


def prepare_context(arrays: tuple[np.ndarray, ...], slots: int) -> Context:
    return _prepare(*arrays, slots=slots)


def fit_expert(
    model: Model,
    rows: TrainingRows,
    member: int = 0,
    global_mean: np.ndarray | None = None,
    *,
    room: int = 0,
    kernel_updates: int = 0,
    updates: UpdateState | None = None,
) -> Expert:
    """`global_mean` is a sparse GP's for each row, made without that row. Queries then need theirs.

    `updates`, from other rows of the same table, take the place of these rows' own.
    """
    # Where the kernel is fine-tuned, members take turns to fit it closely and loosely, so that their errors differ.
    loose = bool(kernel_updates) and member % 2 == 1
    model = model if shapes.compiled() else jax.tree.map(np.asarray, model)
    scaling = Scaling.of(rows, member, with_contrasts=loose)
    arrays, slots = padded(rows, scaling, global_mean, room)
    compile_ahead(model, arrays, slots, precisions()[0])
    context = prepare_context(arrays, slots)
    if model.config.solver and updates is None:
        updates = fit_hyperparameters(context, model.config, 0 if loose else kernel_updates, stop_early=loose)
    if updates and updates.projection.dtype != precisions()[0]:
        compile_ahead(model, arrays, slots, updates.projection.dtype)
    return _calibrated(_encoded(model, rows, scaling, context, updates), context, rows.x, global_mean)


def _encoded(
    model: Model, rows: TrainingRows, scaling: Scaling, context: Context, updates: UpdateState | None
) -> Expert:
    # Without the wait, a fit would return at once, and leave its time and its errors to the first forecast.
    cache = jax.block_until_ready(_encode(model, context, updates))
    errors = scaling.scale * np.asarray(_errors(context, cache))[np.asarray(context.outcomes.valid)]
    return Expert(model, cache, scaling, updates, rows.weight.mean(), Taper(Extremes.of(rows.y), Extremes.of(errors)))


def _calibrated(expert: Expert, context: Context, x: np.ndarray, global_mean: np.ndarray | None = None) -> Expert:
    cache, valid, knots = expert.cache, np.asarray(context.outcomes.valid), expert.cache.target.knots
    fields = context.order, context.outcomes.knot, cache.gp.left_out.means.warped
    order, knot, means = (np.asarray(field)[valid] for field in fields)

    def probability(some: np.ndarray) -> np.ndarray:
        inputs = x[order[some]], None if global_mean is None else global_mean[order[some]]
        head = expert.model.head
        return expert.decode(*inputs, lambda each: _head(head, each, cache.gp.scale, knots)[1], leave_out=True)

    factor: Any = knot_factors(knots, knot.argmax(1), means, probability)
    target = cache.target._replace(knots=knots._replace(factor=factor))
    return dataclasses.replace(expert, cache=cache._replace(target=target))
