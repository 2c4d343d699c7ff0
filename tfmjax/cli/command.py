"""The `tfmjax` command, and what every command's process shares."""

import atexit
import gc
import importlib
import sys
from collections.abc import Callable, Sequence
from importlib import metadata
from typing import NoReturn

from tfmjax.cli import flags

COMMANDS = {
    "predict": "Fit on one table, and write quantiles for the rows of another.",
    "evaluate": "Score models on a folder of tables.",
    "board": "Rank the models of an evaluation.",
    "ladder": "Compare a candidate with an incumbent on more and more tables.",
    "pretrain": "Pretrain a model, or resume a run.",
    "warmup": "Compile ahead of time, for an image or a service.",
}
_USAGE = "\n".join(
    [
        "usage: tfmjax COMMAND [FLAGS]\n",
        *(f"  {name:10}{purpose}" for name, purpose in COMMANDS.items()),
        "\n`tfmjax COMMAND --help` lists a command's flags.",
    ]
)


def main(argv: Sequence[str] | None = None) -> None:
    name, *rest = (argv or sys.argv)[1:] or ["--help"]
    if name in ("-h", "--help"):
        print(_USAGE)
    elif name == "--version":
        print("tfmjax", metadata.version("tfmjax"))
    elif name in COMMANDS:
        # Importing and tracing make many objects and little garbage, so frequent collections only delay the start.
        gc.set_threshold(200_000)
        run(importlib.import_module(f"tfmjax.cli.{name}").main, [f"tfmjax {name}", *rest])
    else:
        raise SystemExit(f"error: {name!r} is not a command. Choose from {', '.join(COMMANDS)}.")


def run(command: Callable[[Sequence[str]], int | None], argv: Sequence[str] | None = None) -> NoReturn:
    """Runs a command's `main` as the whole process."""
    atexit.register(gc.freeze)  # The interpreter's last collections would walk every object that JAX made.
    try:
        with flags.exit_on(ValueError, OSError):
            raise SystemExit(command(argv or sys.argv))
    except KeyboardInterrupt:
        raise SystemExit(130) from None
