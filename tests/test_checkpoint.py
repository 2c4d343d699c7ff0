import dataclasses
import json
import os
import re
import resource
import shutil
import subprocess
import sys
from pathlib import Path

import jax
import numpy as np
import orbax.checkpoint as ocp
import pytest
from flax import nnx, traverse_util

from tfmjax import checkpoint
from tfmjax.model import SIZES, Model

CONFIG = SIZES["tiny"]


def random_model(seed, config=CONFIG):
    rng = np.random.default_rng(seed)
    abstract = checkpoint.params_of(nnx.eval_shape(lambda: Model(config, rngs=nnx.Rngs(0))))
    return checkpoint.build_model(config, jax.tree.map(lambda a: rng.random(a.shape, np.float32), abstract))


def assert_same_weights(model, other):
    jax.tree.map(np.testing.assert_array_equal, checkpoint.params_of(model), checkpoint.params_of(other))


@pytest.fixture(scope="module")
def original(tmp_path_factory):
    folder = tmp_path_factory.mktemp("original")
    checkpoint.save_model(folder, random_model(0))
    return folder


@pytest.fixture
def saved(original, tmp_path):
    return Path(shutil.copytree(original, tmp_path / "model"))


def test_a_saved_model_loads_with_its_weights_and_compiles_nothing(original, caplog):
    with jax.log_compiles():
        loaded = checkpoint.load_model(original)
    assert "Compiling" not in caplog.text
    assert loaded.config == CONFIG
    assert_same_weights(loaded, random_model(0))
    assert all(isinstance(leaf, jax.Array) for leaf in jax.tree.leaves(loaded))


def test_saved_and_shipped_weights_hold_no_absolute_path(original):
    assert not any(bytes(original.parent) in file.read_bytes() for file in original.rglob("*") if file.is_file())
    assert not any("/" in marker.read_text() for marker in checkpoint.SHIPPED.rglob("commit_success.txt"))


def test_no_path_means_the_shipped_weights(original, monkeypatch):
    monkeypatch.setattr(checkpoint, "SHIPPED", original)
    assert_same_weights(checkpoint.load_model(), random_model(0))


def test_a_workdir_gives_its_latest_whole_step(tmp_path, original):
    checkpoint.save_model(tmp_path / "checkpoints/9", random_model(1))
    shutil.copytree(original, tmp_path / "checkpoints/10")
    (tmp_path / "checkpoints/11.orbax-checkpoint-tmp").mkdir()
    assert_same_weights(checkpoint.load_model(tmp_path), random_model(0))
    assert_same_weights(checkpoint.load_model(str(tmp_path / "checkpoints/9")), random_model(1))


def test_the_hash_follows_the_weights_and_configuration_and_not_the_files(tmp_path, original, monkeypatch):
    monkeypatch.chdir(tmp_path)
    models = [random_model(0), random_model(1), random_model(0, dataclasses.replace(CONFIG, solver=False))]
    for number, model in enumerate(models):
        checkpoint.save_model(f"model{number}", model)
    same = [checkpoint.weights_hash(f"model{number}") == checkpoint.weights_hash(original) for number in range(3)]
    assert same == [True, False, False]


def test_a_model_is_replaced_only_on_request_and_other_files_never(saved):
    with pytest.raises(FileExistsError, match="overwrite=True"):
        checkpoint.save_model(saved, random_model(1))
    checkpoint.save_model(saved, random_model(1), overwrite=True)
    (saved / "notes.txt").write_text("mine")
    with pytest.raises(FileExistsError, match="no part of a saved model"):
        checkpoint.save_model(saved, random_model(2), overwrite=True)
    assert_same_weights(checkpoint.load_model(saved), random_model(1))


def test_a_disk_without_room_is_found_before_anything_is_written(saved):
    model, limits = random_model(1), resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (10**6, limits[1]))
    try:
        with pytest.raises(OSError, match=r"Cannot write .* MB"):
            checkpoint.save_model(saved, model, overwrite=True)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert_same_weights(checkpoint.load_model(saved), random_model(0))


def test_a_failed_overwrite_keeps_the_old_model(saved, monkeypatch):
    def fail(*_):
        raise OSError("No space left on device")

    monkeypatch.setattr(ocp.CompositeCheckpointHandler, "finalize", fail)
    with pytest.raises(OSError, match="No space"):
        checkpoint.save_model(saved, random_model(1), overwrite=True)
    assert list(saved.parent.iterdir()) == [saved]
    assert_same_weights(checkpoint.load_model(saved), random_model(0))


@pytest.mark.parametrize(
    ("config", "message"),
    [
        ({"format_version": 99, "model": {}}, "format version 99"),
        ({"learning_rate": 1}, "not a tfmjax checkpoint"),
        ({"format_version": 1, "model": {"wings": 2}}, "cannot build.*wings"),
        ({"format_version": 1, "model": dataclasses.asdict(SIZES["small"])}, "do not fit the model"),
    ],
)
def test_a_foreign_configuration_is_refused(saved, config, message):
    (saved / "config/metadata").write_text(json.dumps(config))
    with pytest.raises(ValueError, match=message):
        checkpoint.load_model(saved)


def test_missing_and_truncated_checkpoints_are_named(saved):
    with pytest.raises(FileNotFoundError, match=r"No checkpoint at .*absent"):
        checkpoint.load_model(saved / "absent")
    # One array only: when a read fails, Orbax abandons the others, and they raise later, in another test.
    with ocp.StandardCheckpointer() as checkpointer:
        checkpointer.save(saved / "params", {"kernel": np.ones(9)}, force=True)
    for data in saved.glob("params/**/d/*"):
        data.write_bytes(data.read_bytes()[:20])
    with pytest.raises(ValueError, match="damaged"):
        checkpoint.load_model(saved)


def test_the_documented_example_reads_a_checkpoint_without_tfmjax_on_another_device_count(saved):
    page = (Path(__file__).parents[1] / "docs/checkpoints.md").read_text()
    example = re.search(r"## Read one with Orbax alone.*?```python\n(.*?)```", page, re.DOTALL)[1]
    check = "import jax, sys; assert jax.device_count() == 3 and 'tfmjax' not in sys.modules"
    environment = os.environ | {"JAX_PLATFORMS": "cpu", "JAX_NUM_CPU_DEVICES": "3"}
    subprocess.run([sys.executable, "-c", example + check], cwd=saved.parent, env=environment, check=True)

    expected = traverse_util.flatten_dict(checkpoint.params_of(random_model(0)), sep="/")
    with np.load(saved.parent / "weights.npz") as exported:
        np.testing.assert_equal(dict(exported), expected)
