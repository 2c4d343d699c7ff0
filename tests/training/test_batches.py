import json
import shutil

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.training import toy
from tfmjax import checkpoint
from tfmjax.training import batches, workdir
from tfmjax.training.settings import BatchShape, TrainSettings


@settings(derandomize=True, deadline=None, max_examples=50)
@given(st.floats(0, 1), st.integers(1, 5), st.integers(1, 3))
def test_every_shape_gets_its_share_of_real_batches(share, shapes, accumulate):
    run = TrainSettings(
        steps=1, real_share=share, accumulate=accumulate, shapes=(BatchShape.parse("2x2x2x2"),) * shapes
    )
    real = np.reshape([batches.is_real(run, number) for number in range(20 * shapes * accumulate)], (20, shapes, -1))
    np.testing.assert_allclose(real.sum((0, 2)), 20 * accumulate * share, atol=1.001)


@pytest.fixture
def held_out(tmp_path):
    (tmp_path / "held_out.txt").write_text("# Kept aside\n\n beta \n")
    return f"--exclude={tmp_path / 'held_out.txt'}"


def test_excluded_tables_are_validated_on_and_never_trained_on(tmp_path, tables, held_out, capsys):
    flags = ("--steps=40", "--validation_steps=20", "--real_share=0.75")
    toy.train(tmp_path / "listed", *flags, f"--tables={tables}", held_out, f"--validation_tables={tables}")
    printed = capsys.readouterr().out
    assert all(part in printed for part in ("Training on 2 real", "Validating on 1 real", "real/6x4", "synthetic/6x4"))
    scores = [float(line.split()[4]) for line in printed.splitlines() if "validation loss" in line]
    assert len(scores) == 3
    assert np.isfinite(scores).all()

    shutil.copytree(tables, tmp_path / "two", ignore=shutil.ignore_patterns("beta*"))
    toy.train(tmp_path / "absent", *flags, f"--tables={tmp_path / 'two'}")
    np.testing.assert_array_equal(toy.weights(tmp_path / "listed"), toy.weights(tmp_path / "absent"))


def test_a_misspelt_exclusion_is_refused(tmp_path, tables):
    (tmp_path / "list").write_text("alpha\nbetta\n")
    with pytest.raises(ValueError, match="lacks: betta"):
        toy.train(tmp_path, f"--tables={tables}", f"--exclude={tmp_path / 'list'}")


def test_validating_only_on_training_tables_is_refused(tmp_path, tables):
    with pytest.raises(ValueError, match="none can validate"):
        toy.train(tmp_path, f"--tables={tables}", f"--validation_tables={tables}")


def test_a_run_on_real_tables_resumes_exactly_after_they_move_but_not_after_they_change(tmp_path, tables, held_out):
    run, moved = tmp_path / "run", shutil.copytree(tables, tmp_path / "moved")
    toy.train(run, f"--tables={tables}", "--snapshots=3")
    expected = toy.weights(run)
    shutil.rmtree(run / "checkpoints/8")
    with pytest.raises(ValueError, match="tables was"):
        toy.train(run, f"--tables={moved}", held_out)
    toy.train(run, f"--tables={moved}")
    np.testing.assert_array_equal(toy.weights(run), expected)


def test_a_format_1_run_resumes_whatever_its_tables_were_encoded_as_and_still_needs_them(tmp_path, tables, capsys):
    flags = (f"--tables={tables}", "--optimizer=adamw", "--snapshots=3")  # Adam's state is the same in both formats.
    toy.train(tmp_path, *flags)
    expected, record = toy.weights(tmp_path), tmp_path / "checkpoints/3/run/metadata"
    shutil.rmtree(tmp_path / "checkpoints/8")
    run = json.loads(record.read_text())
    del run["format_version"], run["jax"], run["settings"]["prior_code"]
    run["settings"]["tables"] = "a hash of the encoded tables"
    record.write_text(json.dumps(run))
    with pytest.raises(ValueError, match="tables was"):
        toy.train(tmp_path, *flags[1:])
    toy.train(tmp_path, *flags)
    assert "Cannot tell whether tables changed" in capsys.readouterr().out
    np.testing.assert_array_equal(toy.weights(tmp_path), expected)


def test_the_penalty_holds_the_weights_near_the_pretrained_ones(tmp_path, tables, unbroken, monkeypatch):
    monkeypatch.setattr(workdir.checkpoint, "weights_hash", str)
    pretrained = checkpoint.read_arrays(unbroken / "checkpoints/8/params")
    distances = []
    for penalty in (0, 10):
        flags = (f"--init_from={unbroken}", f"--tables={tables}", "--real_share=1", f"--l2_penalty={penalty}")
        toy.train(tmp_path / str(penalty), "--steps=100", *flags, pretrained=pretrained)
        distances.append(np.linalg.norm(toy.weights(tmp_path / str(penalty)) - toy.weights(unbroken)))
    assert distances[1] < 0.2 * distances[0]
