"""Steps of pretraining, from drawing the tables to the update."""

import dataclasses
import os
from collections.abc import Iterator
from typing import Any

import jax

from experiments.throughput.timing import STEPS, Timing, clock


def steps(size: str, rows: int, queries: int, columns: int, tables: int) -> Timing:
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")  # As the pretrain command does, before SciPy loads.
    from tfmjax.training import schedule
    from tfmjax.training.devices import Devices, share_cores
    from tfmjax.training.learner import build_learner
    from tfmjax.training.programs import Programs
    from tfmjax.training.settings import BatchShape, TrainSettings
    from tfmjax.training.synthetic import Prior

    batch = BatchShape.parse(f"{rows}x{queries}x{columns}x{tables}")
    settings = TrainSettings(size=size, shapes=(batch,), steps=10_000)
    share_cores(settings.shapes)

    def states() -> Iterator[Any]:
        devices, position = Devices(), schedule.Position()
        programs = Programs(settings, build_learner(settings, None), Prior(settings.prior), devices)
        state = devices.replicate(programs.start)
        while True:
            sums = programs.gradient(batch, state.weights, programs.draw(batch, position.step))
            state, _ = programs.update(state, sums, schedule.rates(settings, position))
            position.step += 1
            yield state

    step = states().__next__
    timing = clock(lambda: jax.block_until_ready([step() for _ in range(STEPS)][-1]))
    return dataclasses.replace(timing, note=f"{STEPS} steps; {STEPS * tables / timing.best:,.1f} tables a second")
