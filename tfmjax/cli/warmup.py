"""Compile ahead of time, so that no later fit or forecast waits for the compiler.

    tfmjax warmup --rows=1000 --columns=16

On a CPU only fine-tuning is compiled, once for all sizes. An accelerator has programs for each size of table.
Run it when building an image or before starting a service, with the same TFMJAX_CACHE_DIR and kind of processor.
"""

import dataclasses
import itertools
from collections.abc import Sequence
from pathlib import Path

import numpy as np
from absl.flags import FlagValues

from tfmjax import cache
from tfmjax.checkpoint import load_model
from tfmjax.cli import flags
from tfmjax.inference import TrainingRows, exact, shapes
from tfmjax.inference.compiling import wait_for_programs
from tfmjax.inference.hyperparameters import precisions
from tfmjax.inference.rows import MOST_ROWS
from tfmjax.inference.sparse_gp import fit_sparse_gp
from tfmjax.inference.units import Scaling
from tfmjax.model import Model
from tfmjax.progress import progress_bar
from tfmjax.ranges import Range, check_ranges
from tfmjax.recipe import RecipeSettings, tune
from tfmjax.recipe.finetune import CHECKS


@dataclasses.dataclass(frozen=True)
class Warmup:
    """The largest table to prepare for.

    Attributes:
        rows: Its training rows.
        columns: Its features, once encoded. A date gives up to seven, and a text seventeen.
        checkpoint: A saved model or a pretraining workdir. By default, the weights in the package.
    """

    rows: int = 4096
    columns: int = 32
    checkpoint: Path | None = None

    def __post_init__(self) -> None:
        check_ranges(self, rows=Range(2, MOST_ROWS, whole=True), columns=Range(1, 256, whole=True))


def _table(rows: int, columns: int, *, levels: bool = False) -> TrainingRows:
    random = np.random.default_rng(0)
    x = random.integers(rows // 2, size=(rows, columns)) * 1.0
    return TrainingRows(x, np.full(columns, levels), random.normal(size=rows), np.ones(rows))


def _compile_experts(model: Model, job: Warmup) -> None:
    heights = sorted({shapes.padded_rows(rows) for rows in range(1, min(job.rows, shapes.EXACT_ROWS) + 1)})
    widths = sorted({shapes.padded_columns(columns) for columns in range(1, job.columns + 1)})
    for rows, columns, levels in progress_bar(list(itertools.product(heights, widths, (False, True))), unit="size"):
        table = _table(rows, columns, levels=levels)
        for dtype in precisions():
            exact.compile_ahead(model, *exact.padded(table, Scaling.of(table, 0)), dtype)
        if job.rows > shapes.EXACT_ROWS and rows == shapes.EXPERT_ROWS:
            gp = fit_sparse_gp(model.config, table)[0]
            gp.mean(table.x[:1]), gp.coordinates(table.x[:1])
        wait_for_programs()


def main(argv: Sequence[str]) -> None:
    values = FlagValues()
    flags.define(values, Warmup)
    if positional := flags.parse(values, argv, usage=__doc__):
        raise ValueError(f"warmup takes flags only, and was given {positional[0]!r}.")
    job, folder = flags.read(values, Warmup), cache.writable_folder()
    model = load_model(job.checkpoint)
    if shapes.compiled():
        _compile_experts(model, job)
    tune(model, _table(100, 1), RecipeSettings(folds=1, finetune_steps=CHECKS, min_significance=0))
    print(f"{folder} holds the programs for tables of up to {job.rows:,} rows and {job.columns} columns.")
