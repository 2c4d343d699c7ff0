"""The step's programs, sharded and compiled ahead of time."""

from concurrent.futures import Future, ThreadPoolExecutor
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jaxtyping import Array, Float

from tfmjax.model.backend import compiler_options
from tfmjax.table import Table
from tfmjax.training import step
from tfmjax.training.devices import Devices
from tfmjax.training.layout import Layout, Vector
from tfmjax.training.learner import Learner
from tfmjax.training.optimizer import Rates
from tfmjax.training.settings import BatchShape, TrainSettings
from tfmjax.training.step import State, Sums
from tfmjax.training.synthetic import Prior, abstract_table

_COMPILER_THREADS = 16


class Programs:
    """For each shape a draw and a gradient program, and for all shapes one update program.

    `start` is the state before the first step, on the host, and `layout` the order of its weights.
    """

    def __init__(self, settings: TrainSettings, learner: Learner, prior: Prior | None, devices: Devices) -> None:
        self.layout = layout = Layout(params := learner.initialise(settings.seed))
        self.start = step.initial_state(settings.optimizer, layout, layout.flatten(params))
        self._devices, self._seed = devices, np.uint32(settings.seed)
        shapes, whole, split = settings.distinct_shapes, devices.replicated, devices.split
        self._indices = {batch: devices.scatter(devices.local_indices(batch)) for batch in shapes}
        self._masks = {batch: devices.scatter(devices.local_slots(batch) < batch.tables) for batch in shapes}
        float64 = devices.platform != "tpu" if settings.float64 is None else settings.float64
        gradient = partial(step.gradient, learner.losses, layout)
        weights, scalar = self.start.weights, jnp.float32(0)

        self._gradient, self._draw = {}, {}
        with ThreadPoolExecutor(_COMPILER_THREADS) as self._pool, jax.enable_x64(False):
            for batch in shapes:  # The slowest to compile go first.
                tables = devices.abstract_batch(abstract_table(batch.shape), batch)
                with jax.enable_x64(float64):
                    arguments = (weights, whole), (tables, split), (self._masks[batch], split)
                    self._gradient[batch] = self._compile(gradient, arguments, whole)
            for batch in shapes:
                if prior is not None:
                    draw, seed = partial(step.draw, partial(prior.draw, shape=batch.shape)), (self._seed, whole)
                    self._draw[batch] = self._compile(draw, (seed, seed, (self._indices[batch], split)), split)
            sums, rates = (Sums(scalar, weights, scalar), whole), (Rates(*[scalar] * len(Rates._fields)), whole)
            update = partial(step.update, settings.optimizer, layout)
            self._update = self._compile(update, ((self.start, whole), sums, rates), whole, donate_argnums=0)
            self._add = self._compile(optax.tree.add, (sums, sums), whole, donate_argnums=0)

    def draw(self, batch: BatchShape, number: int) -> Table:
        return self._draw[batch].result()(self._seed, np.uint32(number), self._indices[batch])

    def gradient(self, batch: BatchShape, weights: Vector, tables: Table) -> Sums:
        return self._gradient[batch].result()(weights, tables, self._masks[batch])

    def add(self, total: Sums, more: Sums) -> Sums:
        """Consumes `total`."""
        return self._add.result()(total, more)

    def update(self, state: State, sums: Sums, rates: Rates) -> tuple[State, Float[Array, " 2"]]:
        """Consumes `state`."""
        return self._update.result()(state, sums, rates)

    def _compile(self, function: Any, arguments: tuple, output: Any, **options: Any) -> Future:
        """Each of `arguments` is an example and its sharding."""
        examples, inputs = zip(*arguments, strict=True)
        # XLA would gather the whole batch to run a Cholesky or a Pallas kernel, so each device is given its share.
        specs = {"in_specs": tuple(sharding.spec for sharding in inputs), "out_specs": output.spec}
        mapped = jax.shard_map(function, mesh=self._devices.mesh, check_vma=False, **specs)
        lowered = jax.jit(mapped, in_shardings=inputs, out_shardings=output, **options).lower(*examples)
        # Tracing holds the interpreter's lock and XLA does not, so one thread traces while the others compile.
        return self._pool.submit(lowered.compile, compiler_options())
