"""Time tfmjax beside its peers, cold and warm, and write a Markdown table of times and ratios.

    python -m experiments.throughput --quick
    python -m experiments.throughput --only=bare,recipe/2400x8 --fraction=0.1

The sections are bare, recipe, predict, distilled, load, scores, pretrain, startup and evaluate; and, only when named,
size and accelerator. The same command resumes. After a change to the code or the machine, choose a new --workdir.
"""

import dataclasses
import os
import platform
import sys
from collections.abc import Sequence
from pathlib import Path

from absl.flags import FlagValues

from experiments.throughput.report import Row, markdown
from experiments.throughput.rows import Inputs, all_rows
from experiments.throughput.runner import run
from experiments.throughput.timing import Timing
from tfmjax.cli import flags

# In the order of running, so that a slow machine loses the rows that say least.
_QUICK = (
    "--only=bare/2400x8,recipe/2400x8,startup,predict,scores/100000/crps,scores/100000/crls+gradient,pretrain/256,"
    "bare/2400x20,bare/300x8,recipe/300x8,scores/600/crps,scores/600/crls+gradient,bare/2400x100,recipe/2400x20,"
    "bare/10000x8,scores/1000000/crls+gradient,scores/1000000/crps,recipe/2400x100,recipe/10000x8",
    "--fraction=0.04",
    "--max_minutes=11",
)


@dataclasses.dataclass(frozen=True)
class Selection:
    """What to run, and where to keep it.

    Attributes:
        only: Sections, or rows such as bare/2400x8, in the order of running.
        quick: A choice of rows, with a small fraction, that stops after 11 minutes. Other flags override it.
        list: Print the names of the chosen rows, and time nothing.
        max_minutes: Stop after this long, and report what has finished.
        workdir: The folder for each case's timing and for table.md.
    """

    only: tuple[str, ...] = (
        "bare",
        "recipe",
        "predict",
        "distilled",
        "load",
        "scores",
        "pretrain",
        "startup",
        "evaluate",
    )
    quick: bool = False
    list: bool = False
    max_minutes: float | None = None
    workdir: Path = Path("out/throughput")


def main(argv: Sequence[str]) -> int:
    selection, inputs = _read_flags(argv)
    if selection.quick:
        selection, inputs = _read_flags([argv[0], *_QUICK, *argv[1:]])
    every_row = all_rows(inputs)
    chosen = select(every_row, selection.only)
    if selection.list:
        print(*(row.name for row in chosen), sep="\n")
        return 0
    seconds = None if selection.max_minutes is None else 60 * selection.max_minutes
    outcomes = run((case for row in chosen for case in row.cases), selection.workdir, seconds)
    devices = sorted({outcome.device for outcome in outcomes.values() if isinstance(outcome, Timing)} - {""})
    machine = "; ".join([f"{os.cpu_count()} {platform.machine()} cores", *devices])
    text = f"{machine}.\n\n{markdown([row for row in every_row if row in chosen], outcomes)}\n"
    (selection.workdir / "table.md").write_text(text, encoding="utf-8")
    print(text, end="")
    return int(any(isinstance(outcome, str) and outcome.startswith("failed") for outcome in outcomes.values()))


def select(rows: Sequence[Row], names: Sequence[str]) -> list[Row]:
    chosen = []
    for name in names:
        if not (matches := [row for row in rows if f"{row.name}/".startswith(f"{name}/")]):
            raise ValueError(f"No section or row is named {name!r}. The rows: {', '.join(row.name for row in rows)}.")
        chosen += matches
    return chosen


def _read_flags(argv: Sequence[str]) -> tuple[Selection, Inputs]:
    values = FlagValues()
    for settings in (Selection, Inputs):
        flags.define(values, settings)
    if positional := flags.parse(values, argv, usage=__doc__):
        raise ValueError(f"This takes flags only, such as --only={positional[0]}.")
    return flags.read(values, Selection), flags.read(values, Inputs)


if __name__ == "__main__":
    with flags.exit_on(ValueError, OSError):
        sys.exit(main(sys.argv))
