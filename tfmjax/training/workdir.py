"""A run's checkpoints, and the check that a workdir belongs to the run that resumes it."""

import dataclasses
import json
from typing import Any

import jax
import orbax.checkpoint as ocp
from orbax.checkpoint.checkpoint_managers import AnyPreservationPolicy, CustomSteps, LatestN

from tfmjax import checkpoint
from tfmjax.training.layout import Layout
from tfmjax.training.learner import Learner
from tfmjax.training.real_tables import RealTables
from tfmjax.training.schedule import Position
from tfmjax.training.settings import RunSettings, TrainSettings
from tfmjax.training.step import State


def identity(settings: TrainSettings, learner: Learner, real: RealTables | None) -> dict[str, Any]:
    """What must match for a run to resume. Inputs count by their content, so they may move."""
    described = {field.name: getattr(settings, field.name) for field in dataclasses.fields(settings)}
    for folded_in_below in ("size", "solver", "model_options", "exclude"):
        del described[folded_in_below]
    return described | {
        "model": learner.config,
        "shapes": ",".join(map(str, settings.shapes)),
        "init_from": None if settings.init_from is None else checkpoint.weights_hash(settings.init_from),
        "tables": None if real is None else real.fingerprint,
    }


class Workdir:
    """Keeps the latest checkpoint and the snapshots. An old step is deleted only once its successor is whole."""

    def __init__(self, run: RunSettings, identity: dict[str, Any]) -> None:
        self.path = checkpoint.absolute(run.workdir)
        self._identity = json.loads(json.dumps(identity))
        self._snapshots = set(run.snapshots)
        self._steps = self.path / checkpoint.STEPS_FOLDER
        if checkpoint.is_checkpoint(self.path):
            raise ValueError(f"{self.path} is a checkpoint, not a workdir. To train on from it, pass it as init_from.")
        self.resuming = any(step.name.isdecimal() for step in self._steps.glob("*"))
        self.position = self._resume() if self.resuming else Position()
        self._steps.mkdir(parents=True, exist_ok=True)

    def restore(self, like: State, layout: Layout) -> State:
        """The latest state, as NumPy arrays."""
        folder = self._steps / str(self.position.step)
        rest = checkpoint.read_arrays(folder / "optimizer", _optimizer_item(like))
        return State(average=layout.flatten(checkpoint.read_arrays(folder / "params")), **rest)

    def save(self, state: State, layout: Layout, position: Position) -> None:
        """Returns once the checkpoint is whole. Every host must call it."""
        state = jax.device_get(state)
        run = {
            "settings": self._identity,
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
        saved, asked = run["settings"], self._identity
        changed = [name for name in saved | asked if saved.get(name) != asked.get(name)]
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
    return {name: value for name, value in state._asdict().items() if name != "average"}
