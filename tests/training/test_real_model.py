"""The real model on the real prior. Other tests use the same shape, and so share its compiled programs."""

import numpy as np
import pytest

from tests.training import toy
from tfmjax import checkpoint
from tfmjax.model import SIZES
from tfmjax.training.devices import Devices
from tfmjax.training.learner import build_learner
from tfmjax.training.loop import pretrain
from tfmjax.training.programs import Programs
from tfmjax.training.synthetic import Prior

FLAGS = ("--prior=tfmjax.prior.draw", "--size=tiny", "--shapes=24x8x3x2", "--steps=300", "--learning_rate=0.004")


@pytest.fixture(scope="module")
def workdirs(tmp_path_factory):
    """By device count."""
    one, two = tmp_path_factory.mktemp("one"), tmp_path_factory.mktemp("two")
    process = toy.launch(two, *FLAGS, "--snapshots=2", devices=2, module="experiments.pretrain")
    try:
        assert pretrain(*toy.settings(one, *FLAGS, "--snapshots=2")).skipped == 0
    finally:
        [(status, output)] = toy.finish(process)
    assert status == 0, output
    assert "2 x cpu" in output
    return {1: one, 2: two}


def test_the_loss_falls_on_tables_that_the_run_never_drew_on_one_device_and_on_two(workdirs):
    settings = toy.settings("unused", *FLAGS)[0]
    learner, [batch] = build_learner(settings, None), settings.shapes
    programs = Programs(settings, learner, Prior(settings.prior), devices := Devices())
    batches = [programs.draw(batch, number) for number in range(1000, 1300)]

    def losses(params):
        weights = devices.replicate(programs.layout.flatten(params))
        return np.array([programs.gradient(batch, weights, tables).loss / batch.tables for tables in batches])

    before = losses(learner.initialise(settings.seed))
    for workdir in workdirs.values():
        config, params = checkpoint.read_checkpoint(workdir)
        falls = before - losses(params)
        assert config == SIZES["tiny"]
        assert falls.mean() > 2 * falls.std() / np.sqrt(len(falls))


def test_two_devices_take_the_same_first_steps_as_one(workdirs):
    one, two = (checkpoint.read_arrays(workdir / "checkpoints/2/optimizer") for workdir in workdirs.values())
    moved = np.linalg.norm(one["weights"] - one["initial"])
    # Muon and Adam both magnify the rounding in a gradient's smallest parts.
    assert np.linalg.norm(two["weights"] - one["weights"]) < 0.1 * moved
