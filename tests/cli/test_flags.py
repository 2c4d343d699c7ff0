import dataclasses
from pathlib import Path
from typing import Literal

import pytest
from absl.flags import FlagValues

from tfmjax.cli import flags


@dataclasses.dataclass(frozen=True)
class Settings:
    """Some settings.

    Attributes:
        folder: Where it goes,
            over two lines.
        sizes: How large.
    """

    folder: Path
    sizes: tuple[int, ...] = (1, 2)
    limit: float | None = 3.0
    fast: bool = True
    exact: bool | None = None
    kind: Literal["a", "b"] = "a"


def read(*arguments):
    values = FlagValues()
    flags.define(values, Settings)
    positional = flags.parse(values, ["program", *arguments], usage="The usage.")
    return flags.read(values, Settings), positional


def test_defaults_come_from_the_dataclass():
    assert read("--folder=x") == (Settings(Path("x")), [])


def test_each_type_is_parsed_and_positional_arguments_are_returned():
    given = read("one", "--folder=~/x", "--sizes=4, 5", "--limit=none", "--nofast", "--exact", "--kind", "b", "two")
    assert given == (Settings(Path.home() / "x", (4, 5), None, False, True, "b"), ["one", "two"])


def test_a_later_flag_overrides_a_flagfile(tmp_path):
    (tmp_path / "f").write_text("# A comment\n--folder=x\n--limit=1\n")
    assert read(f"--flagfile={tmp_path / 'f'}", "--limit=2")[0] == Settings(Path("x"), limit=2.0)


@pytest.mark.parametrize("argument", ["--sizes=x", "--kind=c", "--folder=", "--other=1", "--flagfile=absent"])
def test_a_bad_flag_is_named(argument, capsys):
    with pytest.raises(SystemExit, match="2"):
        read(argument)
    assert argument[2:].partition("=")[0] in capsys.readouterr().err


def test_a_field_without_a_default_is_required():
    with pytest.raises(SystemExit, match="error: --folder is required"), flags.exit_on(ValueError):
        read()


def test_help_gives_the_usage_and_the_docstring_entries(capsys):
    with pytest.raises(SystemExit, match="0"):
        read("--help")
    printed = capsys.readouterr().out
    assert printed.startswith("The usage.")
    assert "--folder: Where it goes, over two lines.\n" in printed
