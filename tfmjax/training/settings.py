"""What a pretraining run computes (`TrainSettings`), and how it is carried out and watched (`RunSettings`)."""

import dataclasses
import re
from pathlib import Path
from typing import Literal, Self

from tfmjax.ranges import Range, check_ranges
from tfmjax.table import Shape

LONGEST_AXIS = 2**14
_COUNT = Range(1, whole=True)
_POSITIVE = Range(0, above=True)
_SHARE = Range(0, 1)
_SEED = Range(0, 2**32 - 1, whole=True)


@dataclasses.dataclass(frozen=True)
class BatchShape:
    """A table shape and the number of such tables in a batch, over all devices."""

    shape: Shape
    tables: int

    def __post_init__(self) -> None:
        if self.shape.rows < 2 or max(*dataclasses.astuple(self.shape), self.tables) > LONGEST_AXIS:
            raise ValueError(f"{self} needs at least 2 rows, and no number above {LONGEST_AXIS:,}")

    @classmethod
    def parse(cls, text: str) -> Self:
        if not re.fullmatch(r"[1-9]\d*(x[1-9]\d*){3}", text):
            raise ValueError(f"{text!r} is not ROWSxQUERIESxCOLUMNSxTABLES with positive numbers, as in 256x64x16x8")
        rows, queries, columns, tables = map(int, text.split("x"))
        return cls(Shape(rows, queries, columns), tables)

    def __str__(self) -> str:
        return f"{self.shape.rows}x{self.shape.queries}x{self.shape.columns}x{self.tables}"


@dataclasses.dataclass(frozen=True)
class TrainSettings:
    """Everything that decides the weights. A workdir resumes only under the settings that began it.

    Attributes:
        size: The model's named size. Unset, it is that of init_from, or else small.
        solver: Whether the model has its Gaussian process. Unset, it is as in init_from, or else on.
        model_options: Other changes to the size's ModelConfig, as NAME=JSON_VALUE,...
        init_from: A checkpoint or workdir whose weights start the run.
        shapes: The batches that steps cycle through, as ROWSxQUERIESxCOLUMNSxTABLES,... An entry may repeat.
        accumulate: How many batches of a step's shape are averaged into one update.
        steps: The length of the run in steps.
        max_minutes: The length of the run in minutes, compilation included. With steps too, the earlier ends it.
        seed: Decides the initial weights and every table.
        prior: The import path of a function (key, shape) -> Table that draws one synthetic table.
        tables: A folder of real tables to mix with the synthetic ones.
        target: The name of the real tables' target column.
        exclude: A file that names, one a line, tables of that folder that are not trained on.
        real_share: The share of batches that are real, when there are tables.
        optimizer: muon (for matrices, with AdamW for the rest) or adamw.
        learning_rate: The peak learning rate.
        warmup_steps: The length of the linear warm-up. It never exceeds a tenth of the run.
        decay_share: The last share of the run, over which the learning rate falls linearly to zero.
        weight_decay: Decoupled decay of the weight matrices.
        l2_penalty: With init_from, the loss gains half of this times the squared distance from those weights.
        clip_norm: The largest global norm of a gradient.
        average_steps: The longest memory of the averaged weights. It never exceeds a twentieth of the steps so far.
        crls_share: The share of CRLS in the loss; the rest is CRPS.
        mean_weight: The weight beside those of the squared error of the mean.
        knot_weight: The weight beside those of the log loss of the knots, which decide the probability of an atom.
        float64: Whether the Gaussian process runs in float64. Unset, it does so everywhere but on TPUs.
    """

    size: str | None = None
    solver: bool | None = None
    model_options: tuple[str, ...] = ()
    init_from: Path | None = None
    shapes: tuple[BatchShape, ...] = (BatchShape(Shape(128, 64, 8), 8),)
    accumulate: int = 1
    steps: int | None = None
    max_minutes: float | None = None
    seed: int = 0
    prior: str = "tfmjax.prior.draw"
    tables: Path | None = None
    target: str = "target"
    exclude: Path | None = None
    real_share: float = 0.5
    optimizer: Literal["muon", "adamw"] = "muon"
    learning_rate: float = 2e-3
    warmup_steps: int = 100
    decay_share: float = 0.5
    weight_decay: float = 0.01
    l2_penalty: float = 0.003
    clip_norm: float = 1.0
    average_steps: int = 2000
    crls_share: float = 0.0
    mean_weight: float = 0.0
    knot_weight: float = 0.0
    float64: bool | None = None

    def __post_init__(self) -> None:
        if self.steps is None and self.max_minutes is None:
            raise ValueError("Give the run a length: steps, max_minutes or both.")
        if not self.shapes:
            raise ValueError("shapes needs at least one entry, as in 256x64x16x8.")
        if self.exclude is not None and self.tables is None:
            raise ValueError("exclude names tables to leave out of the folder given as tables, and none was given.")
        if self.optimizer not in ("muon", "adamw"):
            raise ValueError(f"optimizer must be muon or adamw, not {self.optimizer!r}.")
        check_ranges(self, steps=Range(1, whole=True, optional=True), max_minutes=Range(0, above=True, optional=True))
        check_ranges(self, accumulate=_COUNT, average_steps=_COUNT, warmup_steps=Range(0, whole=True), seed=_SEED)
        check_ranges(self, learning_rate=_POSITIVE, clip_norm=_POSITIVE, weight_decay=Range(0), l2_penalty=Range(0))
        check_ranges(self, real_share=_SHARE, decay_share=_SHARE, crls_share=_SHARE)
        check_ranges(self, mean_weight=Range(0), knot_weight=Range(0))

    @property
    def distinct_shapes(self) -> tuple[BatchShape, ...]:
        return tuple(dict.fromkeys(self.shapes))

    @property
    def uses_prior(self) -> bool:
        return self.tables is None or self.real_share < 1

    def shape_at(self, step: int) -> BatchShape:
        return self.shapes[step % len(self.shapes)]


@dataclasses.dataclass(frozen=True)
class RunSettings:
    """Where a run is kept and what it reports. These may change between resumptions.

    Attributes:
        workdir: The folder for checkpoints and TensorBoard logs. The same command resumes from it.
        checkpoint_minutes: The time between checkpoints.
        snapshots: Steps whose checkpoints are written and kept for good.
        log_steps: The steps between reports of the loss.
        validation_tables: A folder of real tables to score the averaged weights on. Tables that are trained on are
            left out.
        validation_steps: The steps between those scores.
        validation_batches: How many fixed batches of each shape are scored.
        max_skipped: The run stops when more than this many of the last 1,000 steps had a non-finite gradient.
        backend: The scoring kernels' back end. Unset, it is the default for the device.
        time_shapes: Whether to time the draw and the gradient of each shape at start-up.
    """

    workdir: Path
    checkpoint_minutes: float = 2.0
    snapshots: tuple[int, ...] = ()
    log_steps: int = 100
    validation_tables: Path | None = None
    validation_steps: int = 1000
    validation_batches: int = 2
    max_skipped: int = 100
    backend: str | None = None
    time_shapes: bool = True

    def __post_init__(self) -> None:
        check_ranges(self, log_steps=_COUNT, validation_steps=_COUNT, validation_batches=_COUNT)
        check_ranges(self, checkpoint_minutes=Range(0), max_skipped=Range(0, whole=True))
        for step in self.snapshots:
            _COUNT.check("Each of snapshots", step)
