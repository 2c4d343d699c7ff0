"""The batches of a run, each a function of its number alone: synthetic ones, real ones, and those for validation."""

import math
from concurrent.futures import Future, ThreadPoolExecutor
from pathlib import Path

import jax
import numpy as np

from tfmjax.checkpoint import absolute
from tfmjax.table import Table
from tfmjax.tables import table_files
from tfmjax.training.devices import Devices
from tfmjax.training.layout import Vector
from tfmjax.training.programs import Programs
from tfmjax.training.real_tables import RealTables
from tfmjax.training.settings import LONGEST_AXIS, BatchShape, RunSettings, TrainSettings

_PREFETCHED = 8
_PREFETCH_THREADS = 2
# Fixed, so that runs with different seeds are scored on the same rows.
_VALIDATION_SEED = 0


def training_tables(settings: TrainSettings) -> RealTables | None:
    """The real tables that the run trains on."""
    if settings.tables is None:
        return None
    folder = absolute(settings.tables)
    excluded = () if settings.exclude is None else _excluded_names(absolute(settings.exclude), folder)
    return RealTables(folder, settings.target, exclude=excluded)


def validation_tables(settings: TrainSettings, run: RunSettings, trained: RealTables | None) -> RealTables | None:
    """The real tables that the run is scored on, less any that share a name with one that it trains on."""
    if run.validation_tables is None:
        return None
    folder, seen = absolute(run.validation_tables), () if trained is None else trained.names
    if seen and set(table_files(folder)) <= set(seen):
        raise ValueError(f"Every table in {folder} is trained on, so none can validate; list some in an exclude file.")
    return RealTables(folder, settings.target, exclude=seen)


def is_real(settings: TrainSettings, number: int) -> bool:
    """Whether batch `number` is real. Each shape gets its share of real batches, evenly spaced, out of phase."""
    step, part = divmod(number, settings.accumulate)
    cycle, place = divmod(step, len(settings.shapes))
    turn, phase = cycle * settings.accumulate + part, place / len(settings.shapes)
    return math.floor((turn + 1) * settings.real_share + phase) > math.floor(turn * settings.real_share + phase)


class Batches:
    """Training batches by number. Real ones are cut and copied to the devices ahead of their turn, in threads."""

    def __init__(self, settings: TrainSettings, real: RealTables | None, programs: Programs, devices: Devices) -> None:
        self._settings, self._real, self._programs, self._devices = settings, real, programs, devices
        self._pool = ThreadPoolExecutor(_PREFETCH_THREADS)
        self._ahead: dict[int, Future[Table]] = {}

    def is_real(self, number: int) -> bool:
        return self._real is not None and is_real(self._settings, number)

    def take(self, number: int) -> Table:
        for later in range(number, number + _PREFETCHED):
            if self._real is not None and later not in self._ahead and self.is_real(later):
                arguments = (self._real, self._settings.seed, later, self._shape(later), self._devices)
                self._ahead[later] = self._pool.submit(_real_batch, *arguments)
        if self.is_real(number):
            return self._ahead.pop(number).result()
        return self._programs.draw(self._shape(number), number)

    def close(self) -> None:
        self._pool.shutdown(cancel_futures=True)

    def _shape(self, number: int) -> BatchShape:
        return self._settings.shape_at(number // self._settings.accumulate)


class Validation:
    """Fixed batches of real tables. They go through the gradient programs, which spares compiling any others."""

    def __init__(self, settings: TrainSettings, real: RealTables, count: int, devices: Devices) -> None:
        self._batches = {
            batch: [_real_batch(real, _VALIDATION_SEED, number, batch, devices) for number in range(count)]
            for batch in settings.distinct_shapes
        }

    def losses(self, programs: Programs, weights: Vector) -> dict[BatchShape, float]:
        """The mean loss at each shape."""
        return {
            batch: float(np.mean([programs.gradient(batch, weights, t).loss.item() / batch.tables for t in held]))
            for batch, held in self._batches.items()
        }


def _real_batch(real: RealTables, seed: int, number: int, batch: BatchShape, devices: Devices) -> Table:
    # Tables are numbered one by one, so that each host cuts only its own and the host count changes nothing.
    first = number * LONGEST_AXIS
    tables = [real.batch(seed, first + int(index), batch.shape, 1) for index in devices.local_indices(batch)]
    return devices.scatter(jax.tree.map(lambda *fields: np.concatenate(fields), *tables))


def _excluded_names(listing: Path, folder: Path) -> set[str]:
    lines = (line.strip() for line in listing.read_text(encoding="utf-8-sig").splitlines())
    names = {line for line in lines if line and not line.startswith("#")}
    # A misspelt name would let the table that it was meant to keep out be trained on.
    if unknown := sorted(names - set(table_files(folder))):
        raise ValueError(f"{listing} names tables that {folder} lacks: {', '.join(unknown)}. Omit file extensions.")
    return names
