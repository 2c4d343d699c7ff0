"""Steps of pretraining, from drawing the tables to the update, by tfmjax and by the prototype that preceded it."""

import dataclasses
import importlib
import os
import sys
from collections.abc import Callable, Iterator
from typing import Any

import jax
import numpy as np
import optax

from experiments.throughput.timing import Timing, clock

_STEPS = 10


def ours(size: str, rows: int, queries: int, columns: int, tables: int) -> Timing:
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")  # As the pretrain command does, before SciPy loads.
    from tfmjax.training import schedule
    from tfmjax.training.devices import Devices, share_cores
    from tfmjax.training.learner import transformer
    from tfmjax.training.programs import Programs
    from tfmjax.training.settings import BatchShape, TrainSettings

    batch = BatchShape.parse(f"{rows}x{queries}x{columns}x{tables}")
    settings = TrainSettings(size=size, shapes=(batch,), steps=10_000)
    share_cores(settings.shapes)

    def states() -> Iterator[Any]:
        programs = Programs(settings, transformer(settings, None), Devices(), resuming=False)
        state, position = programs.start(), schedule.Position()
        while True:
            gradient = programs.gradient(batch, state.weights, programs.draw(batch, position.step))
            state, _ = programs.update(state, gradient, schedule.rates(settings, position))
            position.step += 1
            yield state

    return _clock_steps(states().__next__, tables)


def prototype(folder: str, rows: int, queries: int, columns: int, tables: int) -> Timing:
    """`folder` holds its `train.py`, whose batches and loss run here under Muon, as they do there."""
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    sys.path.insert(0, folder)
    train: Any = importlib.import_module("train")
    train.QUERIES = queries
    optimiser = optax.contrib.muon(np.float32(1e-4))

    @jax.jit
    def step(weights: Any, memory: Any, batch: Any) -> tuple[Any, Any]:
        moves, memory = optimiser.update(jax.grad(train.loss)(weights, batch), memory, weights)
        return optax.apply_updates(weights, moves), memory

    def states() -> Iterator[Any]:
        random, weights = np.random.default_rng(0), train.model.init()
        memory = optimiser.init(weights)
        while True:
            weights, memory = step(weights, memory, train.batch(random, rows, columns, tables))
            yield weights

    return _clock_steps(states().__next__, tables)


def _clock_steps(step: Callable[[], Any], tables: int) -> Timing:
    timing = clock(lambda: jax.block_until_ready([step() for _ in range(_STEPS)][-1]))
    return dataclasses.replace(timing, note=f"{_STEPS} steps; {_STEPS * tables / timing.best:,.1f} tables a second")
