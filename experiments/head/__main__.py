"""Train the head of a checkpoint, with all else frozen.

    python -m experiments.head --init_from=CHECKPOINT --tables=DIR --workdir=OUT

The model is written to OUT/model. The same command resumes from the examples that OUT holds.
"""

import dataclasses
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import jax
import numpy as np
import optax
from absl.flags import FlagValues

from experiments.head.examples import QUERIES, Example, read_part, write_part
from experiments.head.objective import loss
from tfmjax import checkpoint
from tfmjax.cli import command, flags
from tfmjax.model.arrays import take
from tfmjax.model.head import Head
from tfmjax.progress import progress_bar
from tfmjax.training.real_tables import RealTables

_TABLES, _QUERIES = 24, 32  # in a batch


@dataclasses.dataclass(frozen=True)
class HeadRun:
    """What to train, and on what.

    Attributes:
        init_from: The checkpoint to start from.
        tables: A folder of real tables, which make a third of the examples.
        workdir: The folder for the examples and the result.
        exclude: A file that names the tables to leave out.
        parts: Hundreds of tables. The first three hundred only validate.
        steps: Steps of Adam.
        learning_rate: Its peak.
        share: How much of the change in the weights is kept.
        seed: Picks the tables and the batches.
    """

    init_from: Path
    tables: Path
    workdir: Path
    exclude: Path = Path(__file__).parents[1] / "flags" / "validation_tables.txt"
    parts: int = 42
    steps: int = 2000
    learning_rate: float = 4e-4
    share: float = 0.5
    seed: int = 4


def train(head: Head, training: Example, validation: Example, run: HeadRun) -> Head:
    start = head
    schedule = optax.warmup_cosine_decay_schedule(0, run.learning_rate, run.steps // 20, run.steps)
    optimiser = optax.chain(optax.zero_nans(), optax.clip_by_global_norm(1.0), optax.adam(schedule, b2=0.99))
    random, state, scores = np.random.default_rng(run.seed), optimiser.init(head), jax.jit(loss)

    @jax.jit
    def step(head: Head, state: optax.OptState, batch: Example) -> tuple[Any, optax.OptState]:
        updates, state = optimiser.update(jax.grad(loss, has_aux=True)(head, start, batch)[0], state)
        return optax.apply_updates(head, updates), state  # type: ignore[arg-type]

    for number in range(run.steps + 1):
        if number % max(run.steps // 4, 1) == 0:
            print(
                f"step {number}:",
                *(f"{name} {value:.4f}" for name, value in scores(head, start, validation)[1].items()),
                flush=True,
            )
        tables, queries = random.choice(len(training.y), _TABLES), random.choice(QUERIES, _QUERIES, replace=False)
        inputs, y = take((training.inputs, training.y), np.ix_(tables, queries))
        shared = take(training._replace(inputs=None, y=None), tables)
        head, state = step(head, state, shared._replace(inputs=inputs, y=y))
    # Stopping partway back keeps more of what the start does on tables unlike the examples (Wortsman et al., 2022).
    return optax.incremental_update(head, start, run.share)  # type: ignore[arg-type, return-value]


def main(argv: Sequence[str]) -> None:
    values = FlagValues()
    flags.define(values, HeadRun)
    flags.parse(values, argv, usage=__doc__)
    run = flags.read(values, HeadRun)
    model = checkpoint.load_model(run.init_from)
    paths = [run.workdir / "examples" / f"{n}.npz" for n in range(run.parts)]
    if missing := [part for part, path in enumerate(paths) if not path.exists()]:
        real = RealTables(run.tables, exclude=run.exclude.read_text().split())
        for part in progress_bar(missing, unit="part"):
            write_part(paths[part], model, real, run.seed, part)
    parts = [read_part(path) for path in paths]
    validation, training = (
        jax.tree.map(lambda *fields: np.concatenate(fields), *some) for some in (parts[:3], parts[3:])
    )
    model.head = train(model.head, training, validation, run)
    checkpoint.save_model(run.workdir / "model", model, overwrite=True)


if __name__ == "__main__":
    command.run(main)
