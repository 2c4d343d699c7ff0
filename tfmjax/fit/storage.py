"""A fit on disk: Orbax arrays and JSON, so that loading one runs no code from it."""

import dataclasses
import json
import os
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar

import jax
import numpy as np
import orbax.checkpoint as ocp

from tfmjax.atomic import digest, replacing
from tfmjax.checkpoint import Location, absolute, build_model, check_room, params_of, read_arrays, remove_paths
from tfmjax.fit.events import Events
from tfmjax.fit.exposure import Rating
from tfmjax.fit.fitted import Fit
from tfmjax.fit.schema import Schema
from tfmjax.fit.settings import TableSettings
from tfmjax.inference import TrainingRows
from tfmjax.model import ModelConfig
from tfmjax.recipe import RecipeSettings, Tuning
from tfmjax.recipe.backtest import Outlook
from tfmjax.recipe.corrections import Corrections
from tfmjax.recipe.dependence import Effect
from tfmjax.recipe.recentre import Recentring

FORMAT_VERSION = 2
_METADATA = "fit.json"
_ARRAYS = "arrays"
_CHECKSUMS = "checksums.json"
_TEXT_MODEL = "text_model"
_LABELS = ("groups", "time", "appended")
Loaded = TypeVar("Loaded")


def check_destination(path: Location) -> None:
    """A fit may go to a new or empty folder, or replace another fit. Nothing else is ever overwritten."""
    folder = absolute(path)
    if folder.is_dir():
        held = {entry.name for entry in folder.iterdir()}
        if not held or held - {_CHECKSUMS, _TEXT_MODEL} == {_METADATA, _ARRAYS}:
            return
    if folder.exists():
        raise FileExistsError(f"{folder} exists and is not just a saved fit. Choose another folder.")


def write_folder(path: Location, kind: str, schema: Schema, arrays: dict[str, Any], metadata: dict[str, Any]) -> None:
    """Writes the folder `path`. An earlier fit there stays until the new one is whole."""
    check_destination(path)
    with replacing(absolute(path)) as new:
        new.mkdir()
        encoder, described = schema.to_tree(new / _TEXT_MODEL)
        metadata = {"format_version": FORMAT_VERSION, "kind": kind} | metadata | described
        arrays = arrays | {"encoder": encoder}
        (new / _METADATA).write_text(json.dumps(metadata, default=_plain), encoding="utf-8")
        check_room(new.parent, arrays)
        with ocp.PyTreeCheckpointer() as checkpointer:
            checkpointer.save(new / _ARRAYS, {name: tree for name, tree in arrays.items() if tree})
        remove_paths(new)
        (new / _CHECKSUMS).write_text(json.dumps(_checksums(new), indent=0), encoding="utf-8")


def read_folder(path: Location, readers: dict[str, Callable[[Schema, dict, dict], Loaded]]) -> Loaded:
    """What the reader of the folder's kind makes of its schema, its arrays and its metadata."""
    folder = absolute(path)
    if not (folder / _METADATA).is_file():
        raise FileNotFoundError(f"{folder} is not a saved fit: it has no {_METADATA}.")
    try:
        metadata = json.loads((folder / _METADATA).read_text(encoding="utf-8"))
        if (version := metadata["format_version"]) not in range(1, FORMAT_VERSION + 1):
            raise ValueError(
                f"{folder} has format version {version}; this version of tfmjax reads 1 to {FORMAT_VERSION}."
            )
        # Version 1 has no checksums. Its encoder is migrated by `from_tree`, and what it lacks has a default.
        if version > 1 or (folder / _CHECKSUMS).exists():
            _check_whole(folder)
        if (kind := metadata.get("kind", "TFMRegressor")) not in readers:
            raise ValueError(f"{folder} holds a {kind}. Read it with {kind}.load.")
        arrays = read_arrays(folder / _ARRAYS)
        return readers[kind](
            Schema.from_tree(arrays.get("encoder", {}), metadata, folder / _TEXT_MODEL), arrays, metadata
        )
    except (json.JSONDecodeError, UnicodeError, FileNotFoundError, KeyError, TypeError) as error:
        raise ValueError(f"The fit in {folder} is damaged: {error!r}") from error


def save_fit(path: Location, fit: Fit) -> None:
    arrays: dict[str, Any] = {
        "labels": {name: array for name in _LABELS if (array := getattr(fit.rows, name)) is not None}
    }
    settings = dataclasses.asdict(fit.settings) | {"bounds": _finite_or_none(fit.settings)} | _last_parts(fit.settings)
    metadata = {"settings": settings, "recipe": dataclasses.asdict(fit.recipe), "text_report": fit.text_report}
    arrays["forecaster"], metadata["forecaster"] = _model_to_tree(fit)
    write_folder(path, "TFMRegressor", fit.schema, arrays, metadata)


def fit_from_tree(schema: Schema, arrays: dict[str, Any], metadata: dict[str, Any]) -> Fit:
    fields = _model_from_tree(arrays["forecaster"], metadata["forecaster"], arrays.get("labels", {}))
    settings = TableSettings(**_with_tuples(metadata["settings"]))
    recipe = RecipeSettings(**_with_tuples(metadata["recipe"]))
    return Fit.condition(
        fields | {"settings": settings, "recipe": recipe, "schema": schema, "text_report": metadata["text_report"]}
    )


def load_fit(path: Location) -> Fit:
    return read_folder(path, {"TFMRegressor": fit_from_tree})


def _checksums(folder: Path) -> dict[str, str]:
    return {file.relative_to(folder).as_posix(): digest([file]) for file in sorted(folder.rglob("*")) if file.is_file()}


def _check_whole(folder: Path) -> None:
    """Files that a file manager or a backup has added since do no harm."""
    found = _checksums(folder)
    for name, saved in dict(json.loads((folder / _CHECKSUMS).read_text(encoding="utf-8"))).items():
        if found.get(name) != saved:
            raise ValueError(f"The fit in {folder} is damaged: {name} is missing, or has changed since it was saved.")


def _last_parts(settings: TableSettings) -> dict[str, str]:
    """An absolute path would tell of its owner's machine, and the fit holds its own copy of what it needs there."""
    paths = {"checkpoint": settings.checkpoint, "text_model": settings.text_model}
    return {name: Path(path).name for name, path in paths.items() if path is not None and Path(path).is_absolute()}


def _model_to_tree(fit: Fit) -> tuple[dict[str, Any], dict[str, Any]]:
    """The weights, rows and tuning, as arrays and as metadata for JSON."""
    tuning, corrections = fit.tuning, fit.tuning.corrections
    rows = {name: array for name, array in vars(fit.rows).items() if name not in _LABELS}
    arrays = {"params": params_of(fit.model), "rows": rows}
    if tuning.head is not None:
        arrays["head"] = params_of(tuning.head)
    if corrections.levels is not None:
        arrays["corrections"] = {"levels": corrections.levels}
    return jax.device_get(arrays), {
        "model": dataclasses.asdict(fit.model.config),
        "report": tuning.report,
        "views": tuning.members,
        "kernel_updates": tuning.kernel_updates,
        "corrects_twins": tuning.corrects_duplicates,
        "recentring": list(corrections.recentring),
        "spread": corrections.spread,
        "outlook": tuning.outlook and tuning.outlook._asdict(),
        "effects": [effect._asdict() for effect in tuning.effects],
        "rating": fit.rating and fit.rating._asdict(),
        "events": fit.events and fit.events._asdict(),
    }


def _model_from_tree(arrays: dict[str, Any], metadata: dict[str, Any], labels: dict[str, Any]) -> dict[str, Any]:
    model, head = build_model(ModelConfig(**metadata["model"]), jax.device_put(arrays["params"])), None
    if "head" in arrays:
        head = jax.device_get(build_model(model.config, arrays["params"] | {"head": arrays["head"]}).head)
    levels = arrays.get("corrections", {}).get("levels")
    outlook = metadata.get("outlook")
    events = metadata.get("events")
    tuning = Tuning(
        report=metadata["report"],
        members=metadata["views"],
        kernel_updates=metadata.get("kernel_updates", 0),
        head=head,
        corrections=Corrections(
            Recentring(*metadata["recentring"]),
            metadata["spread"],
            levels,
        ),
        corrects_duplicates=metadata["corrects_twins"],
        outlook=outlook and Outlook(**outlook),
        effects=tuple(Effect(**effect) for effect in metadata.get("effects", ())),
    )
    if events is not None:
        events = Events(**events | {"log_amounts": events["log_amounts"] and np.array(events["log_amounts"])})
    return {
        "model": model,
        "rows": TrainingRows(**arrays["rows"], **labels),
        "tuning": tuning,
        "events": events,
        "rating": metadata.get("rating") and Rating(**metadata["rating"]),
    }


def _finite_or_none(settings: TableSettings) -> list[float | None] | None:
    """JSON has no infinity."""
    return None if settings.bounds is None else [limit if np.isfinite(limit) else None for limit in settings.limits]


def _plain(value: Any) -> Any:
    """Settings may be NumPy numbers, as from a parameter search, or paths."""
    return value.tolist() if isinstance(value, np.generic | np.ndarray) else os.fspath(value)


def _with_tuples(fields: dict[str, Any]) -> dict[str, Any]:
    return {name: tuple(value) if isinstance(value, list) else value for name, value in fields.items()}
