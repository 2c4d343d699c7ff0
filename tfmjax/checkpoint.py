"""Models on disk, as plain Orbax checkpoints.

A checkpoint is a folder with the items `params` (a nested dict of arrays) and `config` (JSON). Pretraining adds
`optimizer` and `run` beside them, in `WORKDIR/checkpoints/STEP`. Arrays are stored as NumPy arrays, without a
sharding, so a checkpoint reads the same on any number and kind of devices.
"""

import dataclasses
import errno
import hashlib
import json
import os
import re
import tempfile
from pathlib import Path
from typing import Any

import jax
import numpy as np
import orbax.checkpoint as ocp
from flax import nnx, traverse_util

from tfmjax.atomic import replacing
from tfmjax.model import Model, ModelConfig

FORMAT_VERSION = 1
SHIPPED = Path(__file__).parent / "weights"
STEPS_FOLDER = "checkpoints"
_ROOM_FOR_METADATA = 2**20

Params = dict[str, Any]
Location = str | os.PathLike[str]


def load_model(path: Location | None = None) -> Model:
    """Load a saved model, one step of a run, or a workdir's latest step. `None` gives the shipped weights."""
    config, params = read_checkpoint(path)
    return build_model(config, jax.device_put(params))


def save_model(path: Location, model: Model, *, overwrite: bool = False) -> None:
    """Write the model's weights and configuration to the folder `path`.

    The folder must be new or empty. With `overwrite`, it may also hold a saved model and nothing else.
    """
    folder = absolute(path)
    held = {entry.name for entry in folder.iterdir()} if folder.exists() else set()
    if held - {"params", "config", "_CHECKPOINT_METADATA", "commit_success.txt"}:
        raise FileExistsError(f"{folder} holds files that are no part of a saved model; choose another folder.")
    if held and not overwrite:
        raise FileExistsError(f"{folder} already holds a model; pass overwrite=True to replace it.")
    items = model_items(dataclasses.asdict(model.config), params_of(model))
    with replacing(folder) as new, ocp.Checkpointer(ocp.CompositeCheckpointHandler()) as checkpointer:
        check_room(new.parent, params_of(model))
        checkpointer.save(new, ocp.args.Composite(**items))
        remove_paths(new)


def check_room(folder: Path, tree: Any) -> None:
    """Fails with one OSError if the arrays will not fit. Orbax would print a traceback for each array it gives up."""
    size = _ROOM_FOR_METADATA + sum(np.asarray(leaf).nbytes for leaf in jax.tree.leaves(tree))
    with tempfile.TemporaryFile(dir=folder) as probe:
        try:
            if hasattr(os, "posix_fallocate"):
                os.posix_fallocate(probe.fileno(), 0, size)
        except OSError as error:
            if error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG):
                raise OSError(f"Cannot write {size / 1e6:.1f} MB in {folder.parent}: {error.strerror}.") from error


def remove_paths(folder: Path) -> None:
    """Orbax marks an item as whole with a file that names its absolute path, and only tests that the file is there."""
    for marker in folder.rglob("commit_success.txt"):
        marker.write_text("Checkpoint commit was successful\n", encoding="utf-8")


def weights_hash(path: Location | None = None) -> str:
    """A SHA-256 of the configuration and weights at `path`. Equal models have equal hashes, however stored."""
    config, params = read_checkpoint(path)
    digest = hashlib.sha256(json.dumps(dataclasses.asdict(config), sort_keys=True).encode())
    for name, array in sorted(_by_name(params).items()):
        digest.update(f"{name}{array.shape}".encode())
        digest.update(np.asarray(array, "<f4").tobytes())
    return digest.hexdigest()


def read_checkpoint(path: Location | None = None) -> tuple[ModelConfig, Params]:
    """The configuration and the NumPy weights at `path`, which is anything that `load_model` takes."""
    folder = find_checkpoint(path)
    try:
        config = ModelConfig(**read_config(folder))
    except TypeError as error:
        raise ValueError(f"{folder} describes a model that this version of tfmjax cannot build: {error}") from error
    return config, read_arrays(folder / "params")


def find_checkpoint(path: Location | None = None) -> Path:
    """The folder that holds the items: `path` itself, or the latest whole step if `path` is a workdir."""
    folder = SHIPPED if path is None else absolute(path)
    if is_checkpoint(folder):
        return folder
    # A save in progress has a suffix after its number, which Orbax removes once the step is whole.
    steps = [step for parent in (folder / STEPS_FOLDER, folder) for step in parent.glob("*") if step.name.isdecimal()]
    if not steps:
        raise FileNotFoundError(f"No checkpoint at {folder}: expected a saved model, a workdir or one of its steps.")
    return max(steps, key=lambda step: int(step.name))


def is_checkpoint(folder: Path) -> bool:
    return (folder / "config" / "metadata").is_file()


def read_config(folder: Path) -> dict[str, Any]:
    """The model's configuration as a dict, after checking the format version."""
    try:
        config = json.loads((folder / "config" / "metadata").read_text(encoding="utf-8"))
        version, model = config["format_version"], config["model"]
    except (FileNotFoundError, ValueError, KeyError, TypeError) as error:
        raise ValueError(f"{folder} is damaged, or is not a tfmjax checkpoint: {error!r}") from error
    if version != FORMAT_VERSION:
        raise ValueError(f"{folder} has format version {version}; this version of tfmjax reads {FORMAT_VERSION}.")
    return model


def read_arrays(item: Path, like: Any = None) -> Any:
    """One item as NumPy arrays: nested dicts, or the structure of `like`."""
    try:
        with ocp.PyTreeCheckpointer() as checkpointer:
            return checkpointer.restore(item, item=like)
    except Exception as error:  # Orbax reports unreadable arrays as a bare Exception.
        raise ValueError(f"Cannot read {item}, which may be damaged or incomplete: {error}") from error


def model_items(config: dict[str, Any], params: Params) -> dict[str, ocp.args.CheckpointArgs]:
    """The two items that every checkpoint has."""
    return {
        "params": ocp.args.StandardSave(jax.device_get(params)),
        "config": ocp.args.JsonSave({"format_version": FORMAT_VERSION, "model": config}),
    }


def params_of(model: nnx.Module) -> Params:
    """The weights as a nested dict with string keys, named after the model's attributes."""
    flat = traverse_util.flatten_dict(nnx.to_pure_dict(nnx.state(model)))
    return traverse_util.unflatten_dict({tuple(map(str, path)): array for path, array in flat.items()})


class _Blanks(nnx.Rngs):
    """Stands in for random weights, whose tracing would take a tenth of a new process's time."""

    def normal(self, shape: tuple[int, ...], dtype: Any) -> np.ndarray:  # type: ignore[override]
        return np.zeros(shape, dtype)


def build_model(config: ModelConfig, params: Params) -> Model:
    """A model around `params`. No initialiser is compiled or run."""
    model = nnx.eval_shape(lambda: Model(config, rngs=_Blanks()))
    wanted, found = ({name: a.shape for name, a in _by_name(tree).items()} for tree in (params_of(model), params))
    if wanted != found:
        name = min(name for name in wanted | found if wanted.get(name) != found.get(name))
        raise ValueError(
            f"The weights do not fit the model: {name} has shape {found.get(name)}, "
            f"and the model needs {wanted.get(name)}."
        )
    graph, state = nnx.split(model)
    nnx.replace_by_pure_dict(state, params)
    return nnx.merge(graph, state)


def absolute(path: Location) -> Path:
    """Orbax takes neither relative paths nor `~`."""
    if re.match(r"\w{2,}:/", os.fspath(path)):
        raise ValueError(f"{path} looks like a URL. Give a local path; a bucket must be mounted first.")
    return Path(path).expanduser().resolve()


def _by_name(params: Params) -> dict[str, Any]:
    return traverse_util.flatten_dict(params, sep="/")
