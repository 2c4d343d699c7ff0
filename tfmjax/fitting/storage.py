"""A fit on disk: Orbax arrays and JSON, so that loading one runs no code from it."""

import dataclasses
import json
import os
from typing import Any

import numpy as np
import orbax.checkpoint as ocp

from tfmjax.atomic import replacing
from tfmjax.checkpoint import Location, absolute, read_arrays
from tfmjax.fitting.fit import TableFit
from tfmjax.fitting.settings import TableSettings
from tfmjax.recipe import Forecaster, RecipeSettings
from tfmjax.tables import TableEncoder

FORMAT_VERSION = 1
_METADATA = "fit.json"
_ARRAYS = "arrays"


def check_destination(path: Location) -> None:
    """A fit may go to a new or empty folder, or replace another fit. Nothing else is ever overwritten."""
    folder = absolute(path)
    if folder.is_dir() and {entry.name for entry in folder.iterdir()} in (set(), {_METADATA, _ARRAYS}):
        return
    if folder.exists():
        raise FileExistsError(f"{folder} exists and is not just a saved fit. Choose another folder.")


def save_fit(path: Location, fit: TableFit) -> None:
    """Writes the folder `path`. An earlier fit there stays until the new one is whole."""
    check_destination(path)
    arrays: dict[str, Any] = {"labels": fit.labels}
    metadata = {
        "format_version": FORMAT_VERSION,
        "settings": dataclasses.asdict(fit.settings) | {"bounds": _finite_or_none(fit.settings)},
        "recipe": dataclasses.asdict(fit.recipe),
        "named_columns": fit.named_columns,
        "text_report": fit.text_report,
    }
    arrays["encoder"], metadata["encoder"] = fit.encoder.to_tree()
    arrays["forecaster"], metadata["forecaster"] = fit.forecaster.to_tree()
    with replacing(absolute(path)) as new:
        new.mkdir()
        (new / _METADATA).write_text(json.dumps(metadata, default=_plain), encoding="utf-8")
        with ocp.PyTreeCheckpointer() as checkpointer:
            checkpointer.save(new / _ARRAYS, {name: tree for name, tree in arrays.items() if tree})


def load_fit(path: Location) -> TableFit:
    folder = absolute(path)
    if not (folder / _METADATA).is_file():
        raise FileNotFoundError(f"{folder} is not a saved fit: it has no {_METADATA}.")
    try:
        metadata = json.loads((folder / _METADATA).read_text(encoding="utf-8"))
        if (version := metadata["format_version"]) != FORMAT_VERSION:
            raise ValueError(f"{folder} has format version {version}; this version of tfmjax reads {FORMAT_VERSION}.")
        arrays = read_arrays(folder / _ARRAYS)
        return TableFit(
            TableSettings(**_with_tuples(metadata["settings"])),
            RecipeSettings(**_with_tuples(metadata["recipe"])),
            TableEncoder.from_tree(arrays.get("encoder", {}), metadata["encoder"]),
            Forecaster.from_tree(arrays["forecaster"], metadata["forecaster"]),
            arrays.get("labels", {}),
            metadata["named_columns"],
            metadata["text_report"],
        )
    except (json.JSONDecodeError, KeyError, TypeError) as error:
        raise ValueError(f"The fit in {folder} is damaged: {error!r}") from error


def _finite_or_none(settings: TableSettings) -> list[float | None] | None:
    """JSON has no infinity."""
    return None if settings.bounds is None else [limit if np.isfinite(limit) else None for limit in settings.limits]


def _plain(value: Any) -> Any:
    """Settings may be NumPy numbers, as from a parameter search, or paths."""
    return value.item() if isinstance(value, np.generic) else os.fspath(value)


def _with_tuples(fields: dict[str, Any]) -> dict[str, Any]:
    return {name: tuple(value) if isinstance(value, list) else value for name, value in fields.items()}
