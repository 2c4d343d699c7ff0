"""Command-line flags derived from the fields of settings dataclasses, so that a default is written once.

    values = absl.flags.FlagValues()
    define(values, RecipeSettings)
    positional = parse(values, argv, usage=__doc__)
    settings = read(values, RecipeSettings)

Each command owns its `FlagValues`, so two commands may use one flag name and `main` may run twice in a process.
"""

import contextlib
import dataclasses
import inspect
import re
import sys
import types
import typing
from collections.abc import Collection, Iterator, Sequence
from pathlib import Path
from typing import Any, Literal, TypeVar

from absl import flags

Settings = TypeVar("Settings")


def define(values: flags.FlagValues, settings: type, *, skip: Collection[str] = ()) -> None:
    """Define a flag for each field of the dataclass `settings` that is not in `skip`.

    A field is a bool, int, float, str, `Path`, `Literal`, a class with a `parse(text)` method, `tuple[T, ...]` of
    those (written with commas), or `T | None` (`--name=none` unsets it). Its help is its `name: text` entry in the
    class's docstring. A field without a default is a required flag.
    """
    hints = typing.get_type_hints(settings)
    descriptions = _descriptions(settings)
    for field in dataclasses.fields(settings):
        if field.name in skip:
            continue
        hint, description = hints[field.name], descriptions.get(field.name, field.name.replace("_", " "))
        default = None if field.default is dataclasses.MISSING else field.default
        if hint in (bool, bool | None):
            flags.DEFINE_bool(field.name, default, description, flag_values=values)
        else:
            flags.DEFINE(_Parser(hint), field.name, default, description, values, _Serializer())


def parse(values: flags.FlagValues, argv: Sequence[str], *, usage: str | None = None) -> list[str]:
    """Parse `argv`, whose first entry names the program, and return the positional arguments.

    `--flagfile=PATH` reads flags from a file, and later flags win. `--help` and a bad flag end the process.
    """
    if {"-h", "--help"} & set(argv[1:]):
        described = (line.removeprefix("  ") for line in values.get_help(include_special_flags=False).splitlines())
        print(usage or "", *(line for line in described if not line.startswith(__name__)), sep="\n")
        raise SystemExit(0)
    try:
        return values(list(argv))[1:]
    except flags.Error as error:
        print(f"error: {error}\nPass --help to list the flags.", file=sys.stderr)
        raise SystemExit(2) from None


def read(values: flags.FlagValues, settings: type[Settings], **given: Any) -> Settings:
    """Build `settings` from its parsed flags. `given` supplies or overrides fields."""
    for field in dataclasses.fields(settings):  # type: ignore[arg-type]
        if field.name in given or field.name not in values:
            continue
        given[field.name] = values[field.name].value
        if given[field.name] is None and field.default is dataclasses.MISSING:
            raise ValueError(f"--{field.name} is required: {values[field.name].help}")
    return settings(**given)


@contextlib.contextmanager
def exit_on(*errors: type[Exception]) -> Iterator[None]:
    """End the process with one line and status 1, in place of a traceback, on errors that the user can mend."""
    try:
        yield
    except errors as error:
        raise SystemExit(f"error: {error}") from None


def _descriptions(settings: type) -> dict[str, str]:
    entries = re.findall(r"^( *)(\w+): (.+(?:\n\1 +\S.*)*)", inspect.getdoc(settings) or "", flags=re.MULTILINE)
    return {name: " ".join(text.split()) for _, name, text in entries}


def _convert(text: str, hint: Any) -> Any:
    origin, members = typing.get_origin(hint), typing.get_args(hint)
    if origin in (typing.Union, types.UnionType):
        return None if text.lower() in ("", "none") else _convert(text, members[0])
    if origin is tuple:
        return tuple(_convert(part.strip(), members[0]) for part in text.split(",") if part.strip())
    if origin is Literal:
        if text not in members:
            raise ValueError(f"choose one of {', '.join(members)}")
        return text
    if hint is Path:
        if not text:
            raise ValueError("the path is empty")
        return Path(text).expanduser()
    return getattr(hint, "parse", hint)(text)


class _Parser(flags.ArgumentParser):
    def __init__(self, hint: Any) -> None:
        self._hint = hint

    def parse(self, argument: Any) -> Any:
        # absl passes defaults through the parser too, and those already have their type.
        return _convert(argument, self._hint) if isinstance(argument, str) else argument


class _Serializer(flags.ArgumentSerializer):
    def serialize(self, value: Any) -> str:
        return ",".join(map(str, value)) if isinstance(value, tuple) else str(value)
