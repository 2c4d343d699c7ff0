"""The step's programs, sharded and compiled ahead of time."""

import pkgutil
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jaxtyping import Array, Float, PRNGKeyArray

from tfmjax.checkpoint import Params
from tfmjax.table import Shape, Table
from tfmjax.training import optimizer, step
from tfmjax.training.devices import Devices
from tfmjax.training.layout import Layout, Vector
from tfmjax.training.learner import Learner
from tfmjax.training.settings import BatchShape, TrainSettings
from tfmjax.training.step import Gradient, Rates, State

Prior = Callable[[PRNGKeyArray, Shape], Table]
_COMPILER_THREADS = 16


class Programs:
    """For each shape a draw and a gradient program, and for all shapes one update program."""

    def __init__(self, settings: TrainSettings, learner: Learner, devices: Devices, *, resuming: bool) -> None:
        self._devices, self._learner, self._seed = devices, learner, np.uint32(settings.seed)
        shapes, prior = settings.distinct_shapes, _import_prior(settings.prior)
        self._indices = {batch: devices.scatter(devices.local_indices(batch)) for batch in shapes}
        self._counted = {batch: devices.scatter(devices.local_slots(batch) < batch.tables) for batch in shapes}
        float64 = devices.platform != "tpu" if settings.float64 is None else settings.float64
        initialise = partial(_initialise, learner)
        self.layout = layout = Layout(learner.pretrained or jax.eval_shape(initialise, self._seed))
        direction = optimizer.direction(settings.optimizer, layout)
        self.draws = settings.tables is None or settings.real_share < 1

        scalar: Any = jax.ShapeDtypeStruct((), np.float32)
        vector: Any = jax.ShapeDtypeStruct((layout.size,), np.float32)
        summed, rates = Gradient(scalar, vector, scalar), Rates(*[scalar] * len(Rates._fields))
        start, update = partial(step.start, direction), partial(step.update, direction, layout)
        with ThreadPoolExecutor(_COMPILER_THREADS) as self._pool, jax.enable_x64(False):
            # The slowest to compile go first.
            with jax.enable_x64(float64):
                self._gradient = {batch: self._compile_gradient(batch, vector) for batch in shapes}
            self._draw = {batch: self._compile_draw(batch, prior) for batch in shapes if self.draws}
            if not resuming and learner.pretrained is None:
                # It runs once, and optimising it for a CPU would take longer than all the rest but the model.
                options = {"xla_backend_optimization_level": 0} if devices.platform == "cpu" else {}
                self._initialise = self._compile(initialise, self._seed, compiler_options=options)
            self.abstract_state: State = jax.eval_shape(start, vector)
            self._update = self._compile(update, self.abstract_state, summed, rates, donate_argnums=0)
            self._add = self._compile(optax.tree.add, summed, summed, donate_argnums=0)
            self._start = self._compile(start, vector)

    def start(self) -> State:
        """The state before the first step."""
        params = self._learner.pretrained or jax.device_get(self._initialise.result()(self._seed))
        return self._start.result()(self._devices.replicate(self.layout.flatten(params)))

    def draw(self, batch: BatchShape, number: int) -> Table:
        return self._draw[batch].result()(self._seed, np.uint32(number), self._indices[batch])

    def gradient(self, batch: BatchShape, weights: Vector, tables: Table) -> Gradient:
        return self._gradient[batch].result()(weights, tables, self._counted[batch])

    def add(self, total: Gradient, more: Gradient) -> Gradient:
        """Consumes `total`."""
        return self._add.result()(total, more)

    def update(self, state: State, summed: Gradient, rates: Rates) -> tuple[State, Float[Array, " 2"]]:
        """Consumes `state`."""
        return self._update.result()(state, summed, rates)

    def _compile_gradient(self, batch: BatchShape, vector: Vector) -> Future[Any]:
        whole, split = self._devices.replicated, self._devices.split
        function = partial(step.gradient, self._learner.losses, self.layout)
        arguments = (vector, self._devices.abstract_tables(batch), self._counted[batch])
        return self._compile_per_device(function, arguments, (whole, split, split), whole)

    def _compile_draw(self, batch: BatchShape, prior: Prior) -> Future[Any]:
        whole, split = self._devices.replicated, self._devices.split
        function = partial(step.draw, partial(_checked_draw, prior, batch.shape, self._devices.abstract_tables(batch)))
        arguments = (self._seed, np.uint32(0), self._indices[batch])
        return self._compile_per_device(function, arguments, (whole, whole, split), split)

    def _compile_per_device(self, function: Any, arguments: tuple, inputs: tuple, output: Any) -> Future[Any]:
        # XLA would gather the whole batch to run a Cholesky or a Pallas kernel, so each device is given its share.
        specs = tuple(sharding.spec for sharding in inputs)
        mapped = jax.shard_map(
            function, mesh=self._devices.mesh, in_specs=specs, out_specs=output.spec, check_vma=False
        )
        return self._compile(mapped, *arguments, in_shardings=inputs, out_shardings=output)

    def _compile(self, function: Any, *arguments: Any, **options: Any) -> Future[Any]:
        # Tracing holds the interpreter's lock and XLA does not, so one thread traces while the others compile.
        options = dict.fromkeys(("in_shardings", "out_shardings"), self._devices.replicated) | options
        return self._pool.submit(jax.jit(function, **options).lower(*arguments).compile)


def _initialise(learner: Learner, seed: Array) -> Params:
    # Batches fold their numbers into the same key, and none has this one.
    return learner.initialise(jax.random.fold_in(jax.random.key(seed), np.uint32(2**32 - 1)))


def _import_prior(path: str) -> Prior:
    try:
        prior = pkgutil.resolve_name(path)
    except (ImportError, AttributeError, ValueError) as error:
        raise ValueError(f"Cannot import the prior {path!r}: {error}") from error
    if not callable(prior):
        raise ValueError(f"The prior {path!r} is not a function; name one as package.module.function.")
    return prior


def _checked_draw(prior: Prior, shape: Shape, batch: Table, key: PRNGKeyArray) -> Table:
    table = prior(key, shape)
    if not isinstance(table, Table):
        raise ValueError(f"The prior must return a tfmjax.table.Table, not {type(table).__name__}.")
    for name, field, wanted in zip(Table._fields, table, batch, strict=True):
        if jnp.shape(field) != wanted.shape[1:]:
            raise ValueError(f"For {shape}, the prior's {name} has shape {jnp.shape(field)}, not {wanted.shape[1:]}.")
    return jax.tree.map(lambda field, wanted: jnp.asarray(field, wanted.dtype), table, batch)
