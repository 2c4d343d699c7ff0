"""A run's checkpoints, and the check that a workdir belongs to the run that resumes it."""

import dataclasses
import json
from typing import Any

import jax
import orbax.checkpoint as ocp
from orbax.checkpoint.checkpoint_managers import AnyPreservationPolicy, CustomSteps, LatestN

from tfmjax import checkpoint
from tfmjax.training import migration
from tfmjax.training.layout import Layout
from tfmjax.training.learner import Learner
from tfmjax.training.objective import LossWeights
from tfmjax.training.real_tables import RealTables
from tfmjax.training.schedule import Position
from tfmjax.training.settings import RunSettings, TrainSettings
from tfmjax.training.step import State
from tfmjax.training.synthetic import Prior

# Of the items `optimizer` and `run`. A workdir that names none has format 1.
FORMAT_VERSION = 2


def identity(settings: TrainSettings, learner: Learner, prior: Prior | None, real: RealTables | None) -> dict[str, Any]:
    """What must match for a run to resume. Inputs count by their content, so they may move."""
    described = {field.name: getattr(settings, field.name) for field in dataclasses.fields(settings)}
    for folded_in_below in ("size", "solver", "model_options", "exclude"):
        del described[folded_in_below]
    return described | {
        "model": learner.config,
        "shapes": ",".join(map(str, settings.shapes)),
        "init_from": None if settings.init_from is None else checkpoint.weights_hash(settings.init_from),
        "tables": None if real is None else real.fingerprint,
        "prior_code": None if prior is None else prior.fingerprint(batch.shape for batch in settings.distinct_shapes),
    }


class Workdir:
    """Keeps the latest checkpoint and the snapshots. An old step is deleted only once its successor is whole.

    `unchecked` names the parts of the identity that a resumed run has and cannot compare with the workdir's.
    """

    def __init__(self, run: RunSettings, identity: dict[str, Any]) -> None:
        self.path = checkpoint.absolute(run.workdir)
        self._identity = json.loads(json.dumps(identity))
        self._snapshots, self._format, self.unchecked = set(run.snapshots), FORMAT_VERSION, list[str]()
        self._steps = self.path / checkpoint.STEPS_FOLDER
        if checkpoint.is_checkpoint(self.path):
            raise ValueError(f"{self.path} is a checkpoint, not a workdir. To train on from it, pass it as init_from.")
        self.resuming = any(step.name.isdecimal() for step in self._steps.glob("*"))
        self.position = self._resume() if self.resuming else Position()
        self._steps.mkdir(parents=True, exist_ok=True)

    def restore(self, like: State, layout: Layout) -> State:
        """The latest state, as NumPy arrays."""
        folder = self._steps / str(self.position.step)
        if self._format == 1:
            item = checkpoint.read_arrays(folder / "optimizer")
            item["optimizer"] = migration.from_format_1(item["optimizer"], layout)
        else:
            item = checkpoint.read_arrays(folder / "optimizer", _optimizer_item(like))
        item["optimizer"] = like.optimizer | {"direction": item["optimizer"]}
        return State(average=layout.flatten(checkpoint.read_arrays(folder / "params")), **item)

    def save(self, state: State, layout: Layout, position: Position) -> None:
        """Returns once the checkpoint is whole. Every host must call it."""
        state = jax.device_get(state)
        run = {
            "format_version": FORMAT_VERSION,
            "settings": self._identity,
            "jax": jax.__version__,
            "position": dataclasses.asdict(position),
            "snapshots": sorted(self._snapshots),
        }
        items = ocp.args.Composite(
            **checkpoint.model_items(self._identity["model"], layout.unflatten(state.average)),
            optimizer=ocp.args.StandardSave(_optimizer_item(state)),
            run=ocp.args.JsonSave(run),
        )
        options = ocp.CheckpointManagerOptions(
            preservation_policy=AnyPreservationPolicy([LatestN(1), CustomSteps(sorted(self._snapshots))]),
            cleanup_tmp_directories=True,
            enable_async_checkpointing=False,
        )
        try:
            with ocp.CheckpointManager(self._steps, options=options) as manager:
                manager.save(position.step, args=items, force=True)
        except (OSError, ValueError) as error:  # TensorStore reports a full disk as a ValueError.
            raise OSError(
                f"Could not save step {position.step} in {self._steps}; the last whole checkpoint stands: {error}"
            ) from error

    def _resume(self) -> Position:
        folder = checkpoint.find_checkpoint(self._steps)
        checkpoint.read_config(folder)
        run = json.loads((folder / "run" / "metadata").read_text(encoding="utf-8"))
        self._format = run.get("format_version", 1)
        if self._format > FORMAT_VERSION:
            raise ValueError(f"{folder} has format version {self._format}; this tfmjax resumes up to {FORMAT_VERSION}.")
        saved, asked = LossWeights()._asdict() | run["settings"], self._identity  # Format 1 had only some of these.
        # Format 1 hashed the tables as they were then encoded, and another JAX may trace the same prior differently.
        incomparable = {"tables": self._format == 1, "prior_code": run.get("jax") != jax.__version__}
        self.unchecked = [name for name in incomparable if incomparable[name] and saved.get(name, True) and asked[name]]
        changed = [name for name in saved | asked if saved.get(name) != asked.get(name) and name not in self.unchecked]
        if changed:
            changes = "; ".join(f"{name} was {saved.get(name)} and is now {asked.get(name)}" for name in changed)
            raise ValueError(
                f"{self.path} holds a run of another configuration: {changes}. "
                "Choose a new workdir; init_from can start it from these weights."
            )
        self._snapshots |= set(run["snapshots"])
        return Position(**run["position"])


def _optimizer_item(state: State) -> dict[str, Any]:
    """All of the state but the averaged weights, which are the checkpoint's `params`."""
    return {"weights": state.weights, "initial": state.initial, "optimizer": state.optimizer["direction"]}
