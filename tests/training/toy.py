"""A model and a prior that compile in a moment, and a script that trains them in a process of its own."""

import os
import resource
import signal
import subprocess
import sys
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import orbax.checkpoint as ocp

from tfmjax import checkpoint, scores
from tfmjax.cli import pretrain as command
from tfmjax.table import Table
from tfmjax.training import loop
from tfmjax.training.learner import Learner

ROOT = Path(__file__).parents[2]
FLAGS = (
    "--prior=tests.training.toy.prior",
    "--shapes=6x4x2x6",
    "--steps=8",
    "--learning_rate=0.1",
    "--notime_shapes",
)


def prior(key, shape):
    cells = jax.random.normal(key, (shape.rows + shape.queries, shape.columns + 1))
    x, y = cells[:, 1:], 2 * cells[:, 1] + 0.3 * cells[:, 0]
    return Table(x[: shape.rows], y[: shape.rows], jnp.zeros(shape.columns, bool), x[shape.rows :], y[shape.rows :])


def learner(backend=None, *, pretrained=None, poison=None):
    """`poison(tables)` marks the tables whose gradient is NaN."""

    def initialise(seed):
        kernel = 0.1 * np.random.default_rng(seed).standard_normal((2, 2, 2), np.float32)
        return pretrained or {"layer": {"kernel": kernel, "bias": np.zeros((2, 2), np.float32)}}

    def losses(params, tables):
        kernel, bias = params["layer"]["kernel"].sum(0), params["layer"]["bias"].sum(0)
        out = jnp.nan_to_num(tables.query_x[..., :2]) @ kernel + bias[None, None]
        quantiles = out[..., :1] + jnp.exp(out[..., 1:]) * jnp.linspace(-1, 1, 999, dtype=jnp.float32)[None, None]
        values = scores.crps(quantiles, jnp.nan_to_num(tables.query_y), backend=backend).mean(-1)
        return values if poison is None else values * jnp.where(poison(tables), jnp.nan, 1)

    return Learner({"solver": True}, initialise, losses)


def settings(workdir, *flags):
    return command.read_flags(["pretrain", *FLAGS, f"--workdir={workdir}", *flags])[1:]


def train(workdir, *flags, **options):
    return loop.pretrain(*settings(workdir, *flags), learner(**options))


def weights(path, item="params"):
    """Every array of a checkpoint's item, in one vector."""
    arrays = checkpoint.read_arrays(checkpoint.find_checkpoint(path) / item)
    return np.concatenate([np.ravel(array) for array in jax.tree.leaves(arrays)])


def launch(workdir, *flags, devices=1, fault="", module="tests.training.toy", **variables):
    """The pretrain command on the toy, as a process. `fault` is `kill:STEP` or `full:STEP`, during that step's save."""
    environment = os.environ | {
        "JAX_PLATFORMS": "cpu",
        "JAX_NUM_CPU_DEVICES": str(devices),
        "PYTHONPATH": os.pathsep.join([str(ROOT), str(ROOT / "kernels")]),
        "TOY_FAULT": fault,
        **variables,
    }
    arguments = [sys.executable, "-m", module, *FLAGS, f"--workdir={workdir}", *flags]
    return subprocess.Popen(arguments, env=environment, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True)


def finish(*processes):
    """Each process's exit status and output."""
    try:
        outputs = [process.communicate(timeout=300)[0] for process in processes]
    finally:
        for process in processes:
            process.kill()
    return [(process.returncode, output) for process, output in zip(processes, outputs, strict=True)]


def _inject(fault):
    kind, _, step = fault.partition(":")
    finalize, save = ocp.CompositeCheckpointHandler.finalize, ocp.CheckpointManager.save

    def die_before_the_commit(handler, directory):
        if directory.name.startswith(f"{step}."):
            os.kill(os.getpid(), signal.SIGKILL)
        finalize(handler, directory)

    def save_without_room(manager, number, **options):
        if number == int(step):
            resource.setrlimit(resource.RLIMIT_FSIZE, (64, 64))
        return save(manager, number, **options)

    if kind == "kill":
        ocp.CompositeCheckpointHandler.finalize = die_before_the_commit
    if kind == "full":
        ocp.CheckpointManager.save = save_without_room


if __name__ == "__main__":
    _inject(os.environ["TOY_FAULT"])
    loop.build_learner = lambda settings, backend: learner(backend)
    command.main(sys.argv)
