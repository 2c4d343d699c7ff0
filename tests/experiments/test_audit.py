import json
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from scipy.special import ndtri

from experiments.audit import report, run
from experiments.audit.ablations import BARE, PUBLISHED, RULES, SCORES, VARIANTS, score_variants
from experiments.audit.forecasts import Forecasts
from tfmjax.benchmark.results import Workdir
from tfmjax.cli import evaluate, flags, scoring
from tfmjax.recipe import RecipeSettings
from tfmjax.recipe.corrections import HeldOut
from tfmjax.recipe.recentre import Neighbours
from tfmjax.scores import LEVELS

PAGE = Path(__file__).parents[2] / "docs" / "audit.md"
FLAGFILE = f"--flagfile={run.PUBLISHED_FLAGS}"


@pytest.fixture(scope="module")
def published():
    return flags.read(scoring.parse(["evaluate", FLAGFILE], evaluate.Batch, None), RecipeSettings)


@pytest.fixture(scope="module")
def variants(published):
    """Every variant of a true normal forecast in large units, whose seen rows are their own neighbours."""
    y = 5000 * ndtri((np.arange(60) + 0.5) / 60)
    quantiles = np.tile(5000 * ndtri(LEVELS), (60, 1))
    new = HeldOut(quantiles, y, Neighbours(np.full(60, np.inf), 0 * y))
    seen = HeldOut(0.1 * quantiles + 0.9 * y[:, None], y, Neighbours(0 * y, y))
    bounds, training = np.tile([-np.inf, np.inf], (60, 1)), (y[:, None], np.zeros(1, bool), y)
    forecasts = Forecasts(new, seen, new, quantiles, np.zeros(60, bool), bounds, training)
    records = score_variants(Forecasts.from_arrays(forecasts.to_arrays()), published)
    return pd.DataFrame(records).set_index(["search", "variant"])


@pytest.fixture(scope="module")
def finished(tmp_path_factory, tiny_checkpoint):
    """The flags that evaluate shares, the audit's own, and its workdir after two shards have run."""
    folder, random = tmp_path_factory.mktemp("audit"), np.random.default_rng(0)
    (folder / "tables").mkdir()
    table = pd.DataFrame(random.normal(size=(125, 4)), columns=list("abcd"))
    table.assign(target=table["a"] + 0.3 * random.normal(size=125)).to_csv(folder / "tables" / "toy.csv", index=False)
    shared = [f"--tables={folder / 'tables'}", f"--checkpoint={tiny_checkpoint}", "--only_folds=0,1"]
    shared += ["--finetune_steps=60", "--finetune_rate=0.003", "--folds=2"]
    own = ["audit", *shared, "--rivals=marginal"]
    for shard in range(2):
        assert run.main([*own, f"--workdir={folder / 'out'}", f"--shard={shard}/2"]) == 0
        assert len(list((folder / "out" / "scores").glob("*/*"))) == 2 * (shard + 1)
    return shared, own, folder / "out"


def test_the_flagfile_holds_the_published_settings(published):
    assert published == RecipeSettings(
        views=1, kernel_updates=0, scale_gate=1000, min_significance=0, recalibrate=False
    )


def test_only_the_old_log_score_drives_a_true_forecast_to_the_floor(variants):
    assert variants.loc["old", PUBLISHED]["gated"]
    spreads = variants["spread"].unstack("search")
    assert spreads.loc["Scale gate off"].tolist() == pytest.approx([0.15, 1], rel=0.05)
    assert spreads.loc[[PUBLISHED, "CRLS weight 0"]].to_numpy() == pytest.approx(1, rel=0.05)
    narrowed, bare = variants.loc["old", "Scale gate off"], variants.loc["old", BARE]
    assert narrowed["old_crls"] < 0.7 * bare["old_crls"] and narrowed["crls"] > 2 * bare["crls"]


@pytest.mark.parametrize("search", RULES)
def test_seen_rows_trip_the_overfit_brake_and_ruin_coverage_without_it(variants, search):
    seen, unbraked = (
        variants.loc[search, name] for name in ("Calibrated on seen rows", "Seen rows, overfit brake off")
    )
    assert seen["overfit"] and not seen["recentred"] and unbraked["recentred"]
    assert unbraked["coverage"] < 0.3 and seen["coverage"] == pytest.approx(0.9)


def test_the_audit_scores_what_evaluate_scores_under_the_published_flags(finished, tmp_path):
    shared, _, workdir = finished
    models = "--models=tfmjax,bare=tfmjax:recipe=false,marginal"
    assert evaluate.main(["evaluate", FLAGFILE, *shared, models, f"--workdir={tmp_path}"]) == 0
    results = Workdir(tmp_path).results()
    assert len(results) == 6
    for row in results.itertuples():
        file = workdir / "scores" / row.model.replace("bare", "tfmjax") / f"toy.{row.fold}.json"
        records = pd.DataFrame(json.loads(file.read_text())["records"]).set_index(["search", "variant"])
        audited = records.loc["proper", {"tfmjax": PUBLISHED, "bare": BARE}.get(row.model, row.model)]
        assert audited[["crps", "crls", "coverage"]].tolist() == pytest.approx([row.crps, row.crls, row.coverage_90])


def test_a_resumed_audit_fits_nothing_and_fills_the_page(finished, tmp_path, monkeypatch):
    _, own, workdir = finished
    workdir, page = shutil.copytree(workdir, tmp_path / "out"), Path(shutil.copy(PAGE, tmp_path))
    lost = workdir / "scores" / "tfmjax" / "toy.1.json"
    scores = lost.read_text()
    lost.unlink()
    with pytest.raises(ValueError, match="no scores of tfmjax on toy, fold 1"):
        run.main([*own, f"--workdir={workdir}", "--phase=report"])
    monkeypatch.delattr(run, "forecast_fold")
    assert run.main([*own, f"--workdir={workdir}", f"--page={page}"]) == 0
    assert lost.read_text() == scores and report.split_page(page) == report.split_page(PAGE)
    assert (workdir / "audit.md").read_text() in page.read_text() and "| Tail margin |" in page.read_text()
    assert (tmp_path / "audit.png").read_bytes().startswith(b"\x89PNG")


def test_other_settings_and_unmarked_pages_are_refused(finished, tmp_path, capsys):
    _, own, workdir = finished
    assert run.main([*own, f"--workdir={workdir}", "--spread_min=0.3"]) == 1
    assert "spread_min: 0.15 -> 0.3" in capsys.readouterr().err
    (page := tmp_path / "notes.md").write_text("Notes")
    with pytest.raises(ValueError, match="no place for the results"):
        run.main([*own, f"--workdir={workdir}", f"--page={page}"])


def test_the_report_draws_the_conclusion_that_was_planted(tmp_path):
    """The recipe halves the old CRLS and raises the proper one. Its CRPS wins on the first two folds only."""
    keys = pd.MultiIndex.from_product(
        [list(RULES), [BARE, *VARIANTS], ["a", "b"], range(5)], names=["search", "variant", "table", "fold"]
    )
    others = {"coverage": 0.9, "spread": 1, "recentred": False, "overfit": False, "gated": False}
    records = keys.to_frame(index=False).assign(**dict.fromkeys(SCORES, 1.0), **others)
    ours = records["variant"] != BARE
    records.loc[ours, ["old_crls", "crls"]] = 0.5, 1.5
    records.loc[ours, "crps"] = np.where(records.loc[ours, "fold"] < 2, 0.9, 1.2)
    records.loc[records["table"] == "b", "old_crps"] = np.where(ours[records["table"] == "b"], -2, -1)
    text = report.write(records, {"weights": "abc"}, tmp_path, None)
    assert "0.500 under the old harness and 1.500 under the proper score. The lead does not survive." in text
    assert f"| {PUBLISHED} | {BARE} | 1.000 (0:0) | 0.500 (2:0) | 1.080 (0:2) | 1.500 (0:2) | 0.900 | 1.00 |" in text
    assert "| CRPS | 0.900 and 1.080 | 0.180 | 4 of 28 | 8 of 56 |" in text
    assert "zero or less on 1 of the tables" in text
