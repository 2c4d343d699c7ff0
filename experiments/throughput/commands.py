"""Whole commands: a new process that predicts, and an evaluation."""

import contextlib
import dataclasses
import os
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np

from experiments.throughput.models import table
from experiments.throughput.timing import Timing, clock, seconds_of

_REPEATS = 3


def import_jax() -> Timing:
    return _clock_process(["-c", "import jax"])


def predict(rows: int, columns: int, checkpoint: str | None) -> Timing:
    """The first run finds the compilation cache empty, and the later ones find what it left."""
    with tempfile.TemporaryDirectory() as folder:
        train, test, output, cache = (Path(folder, name) for name in ("train.csv", "test.csv", "out.csv", "cache"))
        header = ",".join([*(f"x{column}" for column in range(columns)), "y"])
        for seed, path in enumerate((train, test)):
            np.savetxt(path, np.column_stack(table(rows, columns, seed)), "%.6g", ",", header=header, comments="")
        flags = [f"--train={train}", f"--test={test}", f"--output={output}", "--target=y"]
        command = ["-m", "tfmjax", "predict", *flags, f"--checkpoint={checkpoint}"]
        return _clock_process(command, TFMJAX_CACHE_DIR=str(cache))


def _clock_process(arguments: list[str], **variables: str) -> Timing:
    def run() -> None:
        subprocess.run([sys.executable, *arguments], env=os.environ | variables, check=True)

    return Timing(seconds_of(run), min(seconds_of(run) for _ in range(_REPEATS)))


def evaluate(tables: str, checkpoint: str | None) -> Timing:
    """Every fold of every table under the default recipe, and the seconds that went on tracing and compiling."""
    from jax import monitoring

    from tfmjax.cli.evaluate import main

    spans: list[tuple[float, float]] = []

    def listen(event: str, start_time: float, end_time: float, **details: str | int) -> None:
        if event.startswith("/jax/core/compile/"):
            spans.append((start_time, end_time))

    def run() -> None:
        with tempfile.TemporaryDirectory() as workdir, contextlib.redirect_stdout(sys.stderr):
            if main(["evaluate", f"--tables={tables}", f"--workdir={workdir}", f"--checkpoint={checkpoint}"]):
                raise RuntimeError("Some folds failed, so the evaluation's time would mislead.")

    monitoring.register_event_time_span_listener(listen)
    return dataclasses.replace(clock(run, once_past=0), compiling=covered(spans))


def covered(spans: list[tuple[float, float]]) -> float:
    """The time within any span. Traces nest, so their sum would count some of it twice."""
    total, reached = 0.0, -np.inf
    for start, end in sorted(spans):
        total += max(end - max(start, reached), 0)
        reached = max(reached, end)
    return total
