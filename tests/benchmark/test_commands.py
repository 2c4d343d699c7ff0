import importlib
import os
import signal
import subprocess
import sys
import types
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from scipy import stats

from tfmjax import TFMRegressor
from tfmjax.benchmark.results import SECONDS, Workdir
from tfmjax.checkpoint import weights_hash
from tfmjax.cli import board, evaluate, ladder, scoring
from tfmjax.distribution import QuantileDistribution

LINE = "line=toy_models:Line"


def test_a_killed_run_resumes_with_nothing_lost_or_doubled(folder, tmp_path, fits, run):
    flags = [f"--tables={folder}", f"--workdir={tmp_path / 'killed'}", f"--models={LINE}"]
    root = Path(__file__).parents[2]
    path = os.pathsep.join(map(str, [Path(__file__).parent, root, root / "kernels"]))
    environment = os.environ | {"TOY_KILLED_AT": "8", "PYTHONPATH": path}
    killed = subprocess.run([sys.executable, "-m", "experiments.evaluate", *flags], env=environment, check=False)
    assert killed.returncode == -signal.SIGKILL

    assert evaluate.main(["evaluate", *flags]) == 0
    assert len(fits) == 15 - 7
    resumed, whole = (
        each.results().drop(columns=list(SECONDS)) for each in (Workdir(tmp_path / "killed"), run(LINE)[0])
    )
    pd.testing.assert_frame_equal(resumed, whole)


def test_a_failed_fold_makes_the_status_non_zero_and_the_board_needs_it_left_out(folder, tmp_path, fits, monkeypatch):
    monkeypatch.chdir(tmp_path)
    flags = ["--workdir=out", "--only_folds=0"]
    assert evaluate.main(["evaluate", "--tables=tables", "--models=toy_models:Overflowing,marginal", *flags]) == 1
    with pytest.raises(ValueError, match="Overflowing on c, fold 0: failed"):
        board.main(["board", *flags])
    assert not list(tmp_path.glob("out/board.*"))

    assert board.main(["board", *flags, "--models=marginal"]) == 0
    assert "| marginal |" in (tmp_path / "out" / "board.md").read_text()
    assert "PIT histogram" in (tmp_path / "out" / "board.html").read_text()


def test_the_ladders_status_is_its_verdict(folder, tmp_path, fits, capsys):
    flags = ["ladder", f"--tables={folder}", f"--workdir={tmp_path / 'out'}"]
    assert ladder.main([*flags, f"--candidate={LINE}", "--incumbent=marginal"]) == 0
    assert ladder.main([*flags, "--candidate=marginal", f"--incumbent={LINE}"]) == 1
    assert "marginal fails at the rung of 1: it is worse on a." in capsys.readouterr().out


def test_every_estimator_setting_is_a_flag_that_a_variant_can_override(tiny_checkpoint):
    values = scoring.parse(["evaluate", f"--checkpoint={tiny_checkpoint}", "--finetune_steps=7"], evaluate.Batch, "")
    assert set(TFMRegressor().get_params()) <= set(values)

    full, bare = scoring.read_contenders(values, ["tfmjax", "bare=tfmjax:recipe=false"])
    assert [(model.build().finetune_steps, model.build().recipe) for model in (full, bare)] == [(7, True), (7, False)]
    assert full.identity["weights"] == weights_hash(tiny_checkpoint)
    assert str(tiny_checkpoint) not in str(full.identity)


def test_tfmjax_is_scored_like_any_rival(folder, tmp_path, tiny_checkpoint):
    flags = [f"--tables={folder}", f"--workdir={tmp_path / 'out'}", "--only_tables=a", "--only_folds=0"]
    ours = [f"--checkpoint={tiny_checkpoint}", "--norecipe", "--groups=shop"]
    assert evaluate.main(["evaluate", *flags, *ours, "--models=tfmjax,marginal"]) == 0
    crps = Workdir(tmp_path / "out").results().set_index("model")["crps"]
    assert crps["tfmjax"] < 0.7 * crps["marginal"]


def test_the_wrapper_hands_scoringbench_our_tails_and_the_training_range(monkeypatch):
    class ProbabilisticWrapper:
        def _set_train_range(self, y):
            self._y_train_range = (min(y), max(y))

    def quantiles_to_distribution(q, alphas, *, train_range):
        return q, alphas, train_range

    harness = types.SimpleNamespace(**locals())
    for name in ("", ".univariate", ".univariate.wrappers", ".univariate.wrappers.quantile_based"):
        monkeypatch.setitem(sys.modules, f"scoringbench{name}", harness)
    normal = QuantileDistribution(stats.norm.ppf(np.arange(1, 1000) / 1000)[None])
    seen = []
    monkeypatch.setattr(TFMRegressor, "fit", lambda self, X, y: seen.append((X, self.finetune_steps)))
    monkeypatch.setattr(TFMRegressor, "predict_quantiles", lambda self, X, levels: normal.ppf(levels))

    wrapper = importlib.import_module("tfmjax.benchmark.scoringbench_wrapper").TFMWrapper(finetune_steps=3)
    codes = pd.DataFrame({"shop": np.int8([0, 1, 0])})
    quantiles, levels, train_range = wrapper.fit(codes, [4, 1, 9]).predict_distribution(codes[:1])
    assert isinstance(wrapper, ProbabilisticWrapper)
    assert (seen[0][0]["shop"].dtype, seen[0][1], train_range) == ("category", 3, (1, 9))
    assert (levels[0], 1 - levels[-1]) == pytest.approx((1e-6, 1e-6))
    assert set(levels) > set(np.arange(1, 1000) / 1000)
    assert (np.diff(levels) > 0).all()
    np.testing.assert_allclose(quantiles[0], stats.norm.ppf(levels), rtol=0.15, atol=1e-9)
