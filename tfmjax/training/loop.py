"""The pretraining loop."""

import collections
import contextlib
import functools
import math
import time
from collections.abc import Callable
from typing import Any

import jax
import numpy as np
from jax.experimental import multihost_utils

from tfmjax.training import schedule
from tfmjax.training.batches import Batches, Validation, training_tables, validation_tables
from tfmjax.training.devices import Devices
from tfmjax.training.learner import Learner, build_learner
from tfmjax.training.monitor import Monitor
from tfmjax.training.optimizer import Rates
from tfmjax.training.programs import Programs
from tfmjax.training.real_tables import RealTables
from tfmjax.training.schedule import Position
from tfmjax.training.settings import RunSettings, TrainSettings
from tfmjax.training.synthetic import Prior
from tfmjax.training.workdir import Workdir, identity

# Enough queued steps to keep the devices busy, and few enough that the clock and the stop on skips are current.
_RUN_AHEAD = 4
_HOST_SYNC_STEPS = 20


def pretrain(settings: TrainSettings, run: RunSettings, learner: Learner | None = None) -> Position:
    """Train to the end of the schedule, from the workdir's latest checkpoint if it has one.

    Under `jax.distributed`, every process makes the same call. Raises `FloatingPointError` if too many steps are
    skipped, and `ValueError` if the workdir belongs to another run.
    """
    began = time.monotonic()
    learner = learner or build_learner(settings, run.backend)
    real, prior = training_tables(settings), Prior(settings.prior) if settings.uses_prior else None
    workdir = Workdir(run, identity(settings, learner, prior, real))
    with contextlib.closing(Monitor(workdir.path)) as monitor:
        for name in workdir.unchecked:
            monitor.log(f"Cannot tell whether {name} changed: another version of JAX or tfmjax wrote this workdir.")
        if schedule.progress(settings, workdir.position) < 1:
            _Loop(settings, run, learner, prior, real, workdir, monitor, began).train()
        position = workdir.position
        if position.skipped == position.step:
            raise FloatingPointError(f"All {position.step} steps had a non-finite gradient, so nothing was learned.")
        monitor.log(
            f"Finished {position.step} steps ({position.skipped} skipped) in {position.seconds:.0f} s: {workdir.path}"
        )
    return position


class _Loop:
    def __init__(
        self,
        settings: TrainSettings,
        run: RunSettings,
        learner: Learner,
        prior: Prior | None,
        real: RealTables | None,
        workdir: Workdir,
        monitor: Monitor,
        began: float,
    ) -> None:
        self._settings, self._run, self._workdir, self._monitor = settings, run, workdir, monitor
        self._position, self._origin = workdir.position, began - workdir.position.seconds
        self._pending: collections.deque[tuple[int, str, jax.Array]] = collections.deque()
        devices, held_out = Devices(), validation_tables(settings, run, real)
        self._validation = held_out and Validation(settings, held_out, run.validation_batches, devices)
        for purpose, tables in (("Training", real), ("Validating", held_out)):
            if tables is not None:
                monitor.log(f"{purpose} on {len(tables.names)} real tables.")

        monitor.log(f"Compiling {len(settings.distinct_shapes)} shape(s) for {devices}.")
        self._programs = programs = Programs(settings, learner, prior, devices)
        self._batches, layout = Batches(settings, real, programs, devices), programs.layout
        self._state = devices.replicate(workdir.restore(programs.start, layout) if workdir.resuming else programs.start)
        verb = f"Resuming at step {self._position.step}" if workdir.resuming else "Starting"
        monitor.log(f"{verb} with {layout.size:,} weights, after {time.monotonic() - began:.0f} s of start-up.")

    def train(self) -> None:
        settings, run, position = self._settings, self._run, self._position
        if run.time_shapes and settings.uses_prior:
            self._time_shapes()
        if position.step == 0:
            self._validate()
        saved_at = position.seconds = self._shared_seconds()
        budget = schedule.Budget(settings.max_minutes, position)
        progress = schedule.progress(settings, position)
        self._monitor.begin(progress)

        with contextlib.closing(self._batches):
            while progress < 1:
                rates = schedule.rates(settings, position)
                self._step(rates)
                self._collect(leave=_RUN_AHEAD)
                if jax.process_count() == 1 or position.step % _HOST_SYNC_STEPS == 0:
                    position.seconds = self._shared_seconds()
                    position.time_share = budget.time_share(position.seconds)
                progress = schedule.progress(settings, position)
                self._monitor.advance(position.step, progress)

                last, overdue = progress >= 1, position.seconds - saved_at >= 60 * run.checkpoint_minutes
                if last or overdue or position.step in run.snapshots:
                    self._save()
                    saved_at = position.seconds = self._shared_seconds()
                if last or position.step % run.log_steps == 0:
                    self._collect(leave=0)
                    self._monitor.report(position, progress, float(np.asarray(rates.learning_rate)))
                if last or position.step % run.validation_steps == 0:
                    self._validate()

    def _step(self, rates: Rates) -> None:
        """Queue one step on the devices, without waiting for it."""
        programs, step, accumulate = self._programs, self._position.step, self._settings.accumulate
        batch, numbers = self._settings.shape_at(step), range(step * accumulate, (step + 1) * accumulate)
        gradients = (programs.gradient(batch, self._state.weights, self._batches.take(number)) for number in numbers)
        self._state, metrics = programs.update(self._state, functools.reduce(programs.add, gradients), rates)
        metrics.copy_to_host_async()
        sources = {"real" if self._batches.is_real(number) else "synthetic" for number in numbers}
        self._pending.append((step, sources.pop() if len(sources) == 1 else "mixed", metrics))
        self._position.step += 1

    def _collect(self, *, leave: int) -> None:
        """Read the metrics of all but the last `leave` steps, which waits for those steps."""
        while len(self._pending) > leave:
            step, source, metrics = self._pending.popleft()
            loss, norm = np.asarray(metrics).tolist()
            batch = self._settings.shape_at(step)
            if math.isfinite(loss) and math.isfinite(norm):
                self._monitor.record(batch, source, batch.tables * self._settings.accumulate, loss, norm)
                continue
            self._position.record_skip(step)
            if (count := len(self._position.recent_skips)) > self._run.max_skipped:
                raise FloatingPointError(
                    f"{count} of the last {min(step + 1, schedule.SKIP_WINDOW)} steps had a non-finite gradient, most "
                    f"recently step {step + 1} ({source}, {batch}). Lower learning_rate or check the tables; "
                    f"max_skipped is {self._run.max_skipped}."
                )

    def _save(self) -> None:
        self._collect(leave=0)
        self._position.seconds = self._shared_seconds()
        self._workdir.save(self._state, self._programs.layout, self._position)

    def _validate(self) -> None:
        if self._validation:
            losses = self._validation.losses(self._programs, self._state.average)
            self._monitor.report_validation(self._position.step, losses)

    def _shared_seconds(self) -> float:
        """Host 0's clock. Hosts that disagreed on the time would disagree on the rates, and on when to save."""
        if jax.process_count() == 1:
            return time.monotonic() - self._origin
        self._collect(leave=0)
        return float(multihost_utils.broadcast_one_to_all(np.float32(time.monotonic() - self._origin)))

    def _time_shapes(self) -> None:
        for batch in self._settings.distinct_shapes:
            drawing, tables = _timed(self._programs.draw, batch, 0)
            learning, _ = _timed(self._programs.gradient, batch, self._state.weights, tables)
            total = drawing + learning
            self._monitor.log(
                f"{batch}: {total:.4f} s a batch before the update, {batch.tables / total:,.1f} tables/s, "
                f"{drawing / total:.0%} of it drawing."
            )


def _timed(program: Callable[..., Any], *arguments: Any) -> tuple[float, Any]:
    jax.block_until_ready(program(*arguments))  # A program's first call loads it onto the device.
    began = time.monotonic()
    result = jax.block_until_ready(program(*arguments))
    return time.monotonic() - began, result
