"""The head's inputs for synthetic and real tables, from the same programs that a fit runs."""

import functools
import itertools
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

import jax
import numpy as np

from tfmjax import prior
from tfmjax.atomic import replacing
from tfmjax.inference import TrainingRows
from tfmjax.inference.exact import fit_expert
from tfmjax.model import Model
from tfmjax.model.arrays import cast
from tfmjax.model.errors import ErrorScale
from tfmjax.model.head import HeadInputs
from tfmjax.model.targets import Knots, Warp
from tfmjax.table import Shape, Table
from tfmjax.training.real_tables import RealTables

QUERIES = 128
# Each part holds this many tables of each shape. Long tables are few, since they cost ten times as much.
SHAPES = {Shape(128, QUERIES, 8): 30, Shape(384, QUERIES, 14): 64, Shape(2432, QUERIES, 14): 6}
_REAL_EVERY, _TABLES_PER_PART = 3, 100_000
# Rare events and far outliers barely move a mean score, so every third part holds only tables that have them.
_LOPSIDED_EVERY, _MOSTLY, _KURTOSIS = 3, 0.8, 25


class Example(NamedTuple):
    """One table. Targets are standardised as the head's quantiles are."""

    inputs: Any  # `HeadInputs`
    scale: ErrorScale
    knots: Knots
    limits: Any
    y: Any
    errors: Any  # the root mean square and the mean magnitude of the GP's leave-one-out errors


def example(model: Model, rows: TrainingRows, x: np.ndarray, y: np.ndarray, member: int, room: int = 0) -> Example:
    expert = fit_expert(model, rows, member, room=room)
    cache = jax.device_get(expert.cache)
    target, scale, used = cache.target, cache.gp.scale, cache.duplicates.distinct
    left_out, observed = (
        np.asarray(scale.warp.invert(v)) for v in (cache.gp.left_out.means.warped, cache.group_statistics.mean)
    )
    errors = np.abs(np.clip(left_out, *target.limits) - observed)[used]
    sizes = np.array([np.sqrt(np.mean(errors**2)), errors.mean()])
    y = (expert.scaling.targets(y, len(y)) - target.centre) / target.scale
    return cast(Example(expert.decode(x), scale, target.knots, target.limits, y, sizes), np.float32)


@functools.partial(jax.jit, static_argnums=2)
def _synthetic(seed: int, number: int, shape: Shape) -> Table:
    return prior.draw(jax.random.fold_in(jax.random.key(seed), number), shape)


def _is_lopsided(y: np.ndarray) -> bool:
    """Whether a context's targets are mostly one value, or have far outliers. No query affects the choice."""
    z = (y - y.mean()) / y.std()
    return bool(np.unique(y, return_counts=True)[1].max() > _MOSTLY * len(y) or np.mean(z**4) > _KURTOSIS)


def _tables(real: RealTables, seed: int, part: int, shape: Shape) -> Iterator[Table]:
    for number in itertools.count(part * _TABLES_PER_PART):
        if number % _REAL_EVERY:
            table = jax.device_get(_synthetic(seed, number, shape))
        else:
            table = jax.tree.map(lambda field: field[0], real.batch(seed, number, shape, 1))
        if part % _LOPSIDED_EVERY != _LOPSIDED_EVERY - 1 or _is_lopsided(table.y[~np.isnan(table.y)]):
            yield table


def _examples(model: Model, real: RealTables, seed: int, part: int) -> Example:
    examples = list[Example]()
    for shape, count in SHAPES.items():
        for table in itertools.islice(_tables(real, seed + shape.rows, part, shape), count):
            x, y, query_x, query_y = (
                np.asarray(field, float) for field in (table.x, table.y, table.query_x, table.query_y)
            )
            rows = TrainingRows(x, np.asarray(table.categorical), y, np.ones(len(y))).take(~np.isnan(y))
            examples.append(example(model, rows, query_x, query_y, member=len(examples) % 2, room=shape.rows))
    return jax.tree.map(lambda *fields: np.stack(fields), *examples)


def read_part(path: Path) -> Example:
    kinds: Any = HeadInputs, ErrorScale, Warp, Knots, Example
    inputs, scale, warp, knots, whole = (kind._make([0] * len(kind._fields)) for kind in kinds)
    structure = jax.tree.structure(whole._replace(inputs=inputs, scale=scale._replace(warp=warp), knots=knots))
    with np.load(path) as arrays:
        return jax.tree.unflatten(structure, arrays.values())


def write_part(path: Path, model: Model, real: RealTables, seed: int, part: int) -> None:
    arrays = jax.tree.leaves(_examples(model, real, seed, part))
    with replacing(path) as new:
        np.savez(new, *arrays)
