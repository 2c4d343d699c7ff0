"""Rank the models of one or more evaluations, and write board.md and board.html.

    tfmjax board --workdir=OUT[,OTHER...]

A board with a failed or missing fold is refused.
"""

import dataclasses
from collections.abc import Sequence
from pathlib import Path

from absl.flags import FlagValues

from tfmjax.atomic import replacing
from tfmjax.benchmark.board import load_board
from tfmjax.benchmark.report import as_html, as_markdown
from tfmjax.benchmark.results import Workdir
from tfmjax.cli import flags


@dataclasses.dataclass(frozen=True)
class Selection:
    """What stands on the board.

    Attributes:
        workdir: The folders that evaluate wrote. Several are joined.
        output: The folder to write to. By default, the first workdir.
        models: Rank only these models.
        only_tables: Compare only on these tables. "ladder" stands for the ladder's sixteen.
        skip_tables: Leave these tables out.
        only_folds: Compare only on these folds, counted from 0. Every model must have all of them.
        subject: The model shown against its best rival. By default tfmjax, or else the leader.
    """

    workdir: tuple[Path, ...]
    output: Path | None = None
    models: tuple[str, ...] = ()
    only_tables: tuple[str, ...] = ()
    skip_tables: tuple[str, ...] = ()
    only_folds: tuple[int, ...] = ()
    subject: str | None = None


def main(argv: Sequence[str]) -> int:
    values = FlagValues()
    flags.define(values, Selection)
    flags.parse(values, argv, usage=__doc__)
    chosen = flags.read(values, Selection)
    board = load_board(
        [Workdir(path) for path in chosen.workdir],
        models=chosen.models,
        only_tables=chosen.only_tables,
        skip_tables=chosen.skip_tables,
        only_folds=chosen.only_folds,
    )
    pages = {"board.md": as_markdown(board), "board.html": as_html(board, chosen.subject)}
    output = chosen.output or chosen.workdir[0]
    for name, text in pages.items():
        with replacing(output / name) as file:
            file.write_text(text, encoding="utf-8")
    print(pages["board.md"])
    print(f"Wrote {output / 'board.md'} and {output / 'board.html'}")
    return 0
