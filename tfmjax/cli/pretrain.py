"""Pretrain a model, or resume the run in a workdir.

    tfmjax pretrain --preset=quick --workdir=DIR
    tfmjax pretrain --preset=continued --init_from=CHECKPOINT --tables=FOLDER --workdir=DIR

--flagfile=PATH reads flags from a file, one a line. Later flags override earlier ones, and all override the preset.
"""

import dataclasses
import os
import re
import sys
import warnings
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import jax
from absl.flags import FlagValues

from tfmjax import cache
from tfmjax.cli import flags
from tfmjax.training.settings import RunSettings, TrainSettings

PRESETS = Path(__file__).parent / "presets"


@dataclasses.dataclass(frozen=True)
class Launch:
    """How the process starts.

    Attributes:
        preset: A flagfile that ships with the package: quick, cpu, h100, full or continued.
        continued: Refuse to start without init_from and tables, as a guard against forgetting either.
        distributed: Join the other hosts of a Slurm job or a TPU pod, which JAX finds by itself.
        coordinator: Elsewhere, the HOST:PORT of process 0. It implies distributed.
        processes: With coordinator, the number of processes.
        process_id: With coordinator, this process's number, from 0.
    """

    preset: str | None = None
    continued: bool = False
    distributed: bool = False
    coordinator: str | None = None
    processes: int | None = None
    process_id: int | None = None

    def __post_init__(self) -> None:
        if len({value is None for value in (self.coordinator, self.processes, self.process_id)}) > 1:
            raise ValueError("Give --coordinator, --processes and --process_id together, or none of them.")

    def join_hosts(self) -> None:
        if self.coordinator is not None:
            cluster = (self.coordinator, self.processes, self.process_id)
            jax.distributed.initialize(*cluster, cluster_detection_method="deactivate")
        elif self.distributed:
            jax.distributed.initialize()


def main(argv: Sequence[str]) -> None:
    with flags.exit_on(ValueError, OSError, FloatingPointError):
        launch, settings, run = read_flags(argv)
        # The Gaussian process factorises many small matrices, where OpenBLAS's threads only compete with XLA's.
        os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
        keep_compilations()
        launch.join_hosts()
        # Imported late: --help stays quick, and nothing may touch a device before the hosts have joined.
        from tfmjax.training.devices import share_cores
        from tfmjax.training.loop import pretrain

        if not (launch.distributed or launch.coordinator):
            share_cores(settings.shapes)
        try:
            pretrain(settings, run)
        except KeyboardInterrupt:
            print("Interrupted. The same command resumes from the last checkpoint.", file=sys.stderr)
            raise


def keep_compilations() -> None:
    """Turns on JAX's persistent cache, in the user's cache folder unless JAX was given another."""
    if jax.config.values["jax_compilation_cache_dir"] is None and (home := cache.home()):
        jax.config.update("jax_compilation_cache_dir", str(home / "jax"))
    show = warnings.showwarning

    def mend(message: Warning | str, *details: Any, **more: Any) -> None:
        """JAX warns of an entry that it cannot read, but never writes over one."""
        if damaged := re.match(r"Error reading persistent compilation cache entry for '(\w+)'", str(message)):
            for entry in Path(jax.config.values["jax_compilation_cache_dir"]).glob(f"{damaged[1]}-*-cache"):
                entry.unlink(missing_ok=True)
        show(message, *details, **more)

    warnings.showwarning = mend


def read_flags(argv: Sequence[str]) -> tuple[Launch, TrainSettings, RunSettings]:
    values = _parse(argv)
    if values.preset is not None:
        presets = {path.stem: path for path in sorted(PRESETS.glob("*.flags"))}
        if values.preset not in presets:
            raise ValueError(f"--preset must be one of {', '.join(presets)}, not {values.preset!r}.")
        values = _parse([argv[0], f"--flagfile={presets[values.preset]}", *argv[1:]])
    if values.continued and None in (values.init_from, values.tables):
        raise ValueError("Continued pretraining needs --init_from and --tables.")
    return flags.read(values, Launch), flags.read(values, TrainSettings), flags.read(values, RunSettings)


def _parse(argv: Sequence[str]) -> FlagValues:
    values = FlagValues()
    for settings in (Launch, TrainSettings, RunSettings):
        flags.define(values, settings)
    if positional := flags.parse(values, argv, usage=__doc__):
        raise ValueError(f"pretrain takes flags only, and was given {positional[0]!r}.")
    return values
