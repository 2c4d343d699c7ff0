"""Files that release 0.1.0 wrote (see `write_files.py`) open whole."""

import json
import shutil
from pathlib import Path

import jax
import numpy as np
import orbax.checkpoint as ocp
import pandas as pd
import pytest

from tests.compatibility.write_files import LEVELS, PRETRAINING
from tfmjax import TFMRegressor, checkpoint
from tfmjax.benchmark.results import Workdir
from tfmjax.cli import board, pretrain

RELEASE = Path(__file__).parent / "v0.1.0"


@pytest.fixture
def release(tmp_path, monkeypatch):
    """A copy, so that no test can change the files."""
    monkeypatch.chdir(shutil.copytree(RELEASE, tmp_path / "release"))


def stored(item):
    """Each array of an Orbax item by its path, read without tfmjax."""
    with ocp.PyTreeCheckpointer() as checkpointer:
        return by_path(checkpointer.restore(Path(item).resolve()))


def by_path(tree):
    return {jax.tree_util.keystr(path, simple=True, separator="/"): a for path, a in jax.tree.leaves_with_path(tree)}


def test_a_checkpoint_loads_with_every_weight_and_keeps_its_hash(release):
    loaded = by_path(checkpoint.params_of(checkpoint.load_model("checkpoint")))
    for name, array in stored("checkpoint/params").items():
        np.testing.assert_array_equal(loaded[name], array)
    assert checkpoint.weights_hash("checkpoint") == Path("checkpoint.sha256").read_text().strip()


def test_a_stopped_workdir_resumes_and_goes_where_the_release_went(release, capsys):
    start, end = (stored(f"{folder}/params") for folder in ("workdir/checkpoints/6", "checkpoint"))
    pretrain.main(["pretrain", *PRETRAINING, "--workdir=workdir"])
    printed = capsys.readouterr().out
    assert "Resuming at step 6" in printed
    assert "Finished 12 steps (0 skipped)" in printed
    assert {step.name for step in Path("workdir/checkpoints").iterdir()} == {"6", "12"}

    # The prior and the loss may have changed since, but the optimiser's momentum carries the run on.
    reached = stored("workdir/checkpoints/12/params")
    ours, theirs = (np.concatenate([(run[name] - start[name]).ravel() for name in start]) for run in (reached, end))
    assert np.corrcoef(ours, theirs)[0, 1] > 0.3


def test_a_saved_fit_keeps_its_settings_and_report_and_forecasts_no_worse(release):
    shutil.rmtree("checkpoint")  # The fit holds its own copy of the weights.
    model, saved = TFMRegressor.load("fit"), json.loads(Path("fit/fit.json").read_text())
    assert list(model.feature_names_in_) == ["size", "age", "region", "sold", "note"]
    assert (model.bounds, model.folds, model.finetune_rate) == ((0, None), 2, 1e-3)
    assert all(model.fit_report_[step] == entry for step, entry in saved["forecaster"]["report"].items())

    table = pd.read_csv("forecasts.csv", parse_dates=["sold"])
    released, now = table.filter(like="q0.").to_numpy(), model.predict_quantiles(table[model.feature_names_in_], LEVELS)

    def pinball(quantiles):
        errors = table[["target"]].to_numpy() - quantiles
        return np.maximum(LEVELS * errors, (LEVELS - 1) * errors).mean()

    assert pinball(now) <= 1.002 * pinball(released)

    model.save("again")
    again = TFMRegressor.load("again").predict_quantiles(table[model.feature_names_in_], LEVELS)
    np.testing.assert_allclose(again, now, rtol=1e-6)


def test_a_results_folder_gives_every_fold_its_row_scores_and_a_board(release):
    written, workdir = pd.read_csv("results/results.csv"), Workdir("results")
    results, numbers = workdir.results(), written.select_dtypes("number").dropna(axis=1, how="all").columns
    np.testing.assert_allclose(results[numbers].astype(float), written[numbers])
    for fold in written.itertuples():
        row_scores = workdir.row_scores(fold.table, fold.model)[fold.fold]
        np.testing.assert_allclose(row_scores.mean(axis=0), [fold.crps, fold.crls], rtol=1e-5)

    assert board.main(["board", "--workdir=results"]) == 0
    assert all(name in Path("results/board.md").read_text() for name in ("tiny", "marginal"))
