import dataclasses
import os
import subprocess
import sys
from pathlib import Path

import jax
import numpy as np
import pytest
from flax import nnx

from tfmjax import checkpoint
from tfmjax.cli import pretrain
from tfmjax.model import SIZES, Model
from tfmjax.training import learner

FLAGFILES = Path(__file__).parents[2] / "experiments" / "flags"


@pytest.mark.parametrize("name", ["quick", "cpu", "h100", "full", "continued"])
def test_a_preset_is_its_flagfile_and_opens_with_command_hardware_and_score(name):
    flagfile = FLAGFILES / f"{name}.flags"
    given = ["--workdir=x", "--steps=7", "--init_from=y", "--tables=z"]
    _, *from_file = pretrain.read_flags(["pretrain", f"--flagfile={flagfile}", *given])
    _, *from_preset = pretrain.read_flags(["pretrain", *given, "--preset", name])
    assert from_preset == from_file
    assert from_file[0].steps == 7
    assert from_file[0].size in {None, *SIZES}
    assert [line.split()[1] for line in flagfile.read_text().splitlines()[:3]] == ["Command:", "Hardware:", "Expect:"]


@pytest.mark.parametrize(
    ("flag", "message"),
    [
        ("--preset=slow", "one of continued, cpu"),
        ("--preset=continued", "needs --init_from and --tables"),
        ("--steps=none", "Give the run a length"),
        ("--steps=0", "steps must be a whole number from 1 up"),
        ("--learning_rate=nan", "learning_rate must be a finite number above 0"),
        ("--real_share=2", "from 0 to 1"),
        ("--snapshots=0", "from 1 up"),
        ("--size=huge", "size must be one of"),
        ("--model_options=wdth=3", "'wdth' is not one of"),
        ("--model_options=width=wide", "NAME=JSON_VALUE"),
        ("--init_from=absent", "No checkpoint at"),
        ("--exclude=list", "none was given"),
        ("--processes=2", "together"),
        ("--workdir=gs://bucket/run", "looks like a URL"),
        ("stray", "flags only"),
    ],
)
def test_bad_input_ends_with_one_line_and_writes_nothing(tmp_path, flag, message):
    with pytest.raises(SystemExit, match=f"^error: .*{message}"):
        pretrain.main(["pretrain", "--steps=1", f"--workdir={tmp_path / 'run'}", flag])
    assert not (tmp_path / "run").exists()


@pytest.mark.parametrize(
    ("shape", "message"),
    [("64x16x8", "ROWSxQUERIESxCOLUMNSxTABLES"), ("1x8x8x8", "at least 2 rows"), ("99999x8x8x8", "above 16,384")],
)
def test_a_bad_shape_is_explained(capsys, shape, message):
    with pytest.raises(SystemExit):
        pretrain.main(["pretrain", f"--shapes={shape}"])
    assert message in capsys.readouterr().err


def test_init_from_sets_the_model_and_refuses_another_size(tmp_path):
    config = dataclasses.replace(SIZES["tiny"], solver=False)
    abstract = checkpoint.params_of(nnx.eval_shape(lambda: Model(config, rngs=nnx.Rngs(0))))
    params = jax.tree.map(lambda leaf: np.ones(leaf.shape, leaf.dtype), abstract)
    checkpoint.save_model(tmp_path, checkpoint.build_model(config, params))
    argv = ["pretrain", "--steps=1", "--workdir=unused", f"--init_from={tmp_path}"]

    started = learner.build_learner(pretrain.read_flags(argv)[1], None)
    assert started.config == dataclasses.asdict(config)
    jax.tree.map(np.testing.assert_array_equal, started.initialise(0), params)
    with pytest.raises(ValueError, match="init_from holds"):
        learner.build_learner(pretrain.read_flags([*argv, "--size=small"])[1], None)


def test_the_seed_alone_decides_the_initial_weights():
    initialise = learner.build_learner(
        pretrain.read_flags(["pretrain", "--steps=1", "--workdir=x"])[1], None
    ).initialise
    first, same, other = (np.concatenate(jax.tree.leaves(initialise(seed)), axis=None) for seed in (0, 0, 1))
    assert first.dtype == np.float32
    np.testing.assert_array_equal(first, same)
    assert np.mean(first != other) > 0.9


def test_jaxs_cache_lies_in_the_users_folder_and_a_damaged_entry_is_mended_once(tmp_path):
    program = """
import jax, sys, pathlib
from tfmjax.cli.pretrain import keep_compilations
keep_compilations()
for attempt in range(3):
    jax.clear_caches()
    jax.jit(abs)(-1)
    for entry in pathlib.Path("tfmjax/jax").glob("*-cache") if attempt == 0 else ():
        entry.write_bytes(entry.read_bytes()[:20])
"""
    environment = {key: value for key, value in os.environ.items() if key != "JAX_COMPILATION_CACHE_DIR"}
    environment |= {"XDG_CACHE_HOME": str(tmp_path), "JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS": "0"}
    command = [sys.executable, "-W", "always::UserWarning", "-c", program]
    done = subprocess.run(command, env=environment, cwd=tmp_path, capture_output=True, text=True, check=True)
    assert done.stderr.count("Error reading persistent compilation cache entry") == 1
