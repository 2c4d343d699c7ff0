import base64
import json
import re
import shutil
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
import pandas as pd
import pytest
from scipy import stats

from tfmjax.benchmark.board import load_board
from tfmjax.benchmark.contenders import contender
from tfmjax.benchmark.evaluate import Shard
from tfmjax.benchmark.perturbations import PERTURBATIONS
from tfmjax.benchmark.protocol import Protocol
from tfmjax.benchmark.report import as_html, as_markdown
from tfmjax.benchmark.results import Workdir, succeeded
from tfmjax.benchmark.seal import seal_of

LINE = "line=toy_models:Line"
RESULTS = Path(__file__).parents[2] / "results"


def edit(workdir, change):
    change(pd.read_csv(workdir.results_file, dtype=str, na_filter=False)).to_csv(workdir.results_file, index=False)


def test_one_fold_is_never_compared_with_five(run):
    run(LINE, tables=["a"])
    workdir, _ = run("marginal", tables=["a"], only_folds=[0])
    with pytest.raises(ValueError, match="marginal on a, folds 1, 2, 3, 4: missing"):
        load_board([workdir])

    board = load_board([workdir], only_folds=[0])
    first_fold = pd.read_csv(workdir.results_file).query("fold == 0").set_index("model")["crps"]
    assert board.means("crps").loc["a"].to_dict() == pytest.approx(first_fold.to_dict())
    assert "Only fold 0 of 5" in as_markdown(board)


def test_a_run_that_every_model_left_unfinished_is_refused(run):
    workdir, _ = run(LINE, shard=Shard(0, 15))
    with pytest.raises(ValueError, match="line on c, folds 0, 1, 2, 3, 4: missing"):
        load_board([workdir])


def test_a_failed_fold_is_named_with_its_error_and_leaving_its_table_out_is_said(run, monkeypatch):
    monkeypatch.setenv("TOY_FAILS_AT", "8")
    workdir, _ = run(LINE)
    with pytest.raises(ValueError, match=r"line on b, fold 2: failed \(RuntimeError: out of memory"):
        load_board([workdir])
    assert "Left out of this board: b." in as_markdown(load_board([workdir], skip_tables=["b"]))


@pytest.mark.parametrize(
    ("column", "value", "complaint"),
    [
        ("crls", "nan", r"fold 3: not finite \(crls\)"),
        ("crps", "inf", r"fold 3: not finite \(crps\)"),
        ("coverage_90", "", "fold 3: not finite"),
        ("seal", "0123", "fold 3: made under another seal"),
        ("fold", "2", "fold 2, more than once"),
    ],
)
def test_the_right_number_of_rows_is_not_enough(run, column, value, complaint):
    workdir, _ = run(LINE, tables=["a"])
    edit(workdir, lambda rows: rows.assign(**{column: rows[column].mask(rows["fold"] == "3", value)}))
    with pytest.raises(ValueError, match=complaint):
        load_board([workdir])


def test_runs_join_into_the_board_of_one_run(run):
    parts = [run(LINE, name=f"part{index}", shard=Shard(index, 2))[0] for index in range(2)]
    parts += [run("marginal", name="rival", tables=["a", "c"])[0], parts[0]]
    whole = run(LINE, "marginal", name="whole")[0]
    joined = load_board(parts, only_tables=["a", "c"]).means("crps")
    pd.testing.assert_frame_equal(joined, load_board([whole]).means("crps").loc[["a", "c"]])
    assert load_board(parts, models=["line"]).means("crps").shape == (3, 1)


def test_settings_cannot_vary_by_table_through_a_join(run):
    parts = [run(f"{LINE}:spread={spread}", name=table, tables=[table])[0] for table, spread in [("a", 1), ("b", 2)]]
    with pytest.raises(ValueError, match=r"line\.settings\.spread: 1 -> 2"):
        load_board(parts)


def test_other_folds_or_other_data_cannot_be_joined(run, folder):
    first, _ = run(LINE, tables=["a"])
    with pytest.raises(ValueError, match="split_seed: 42 -> 1"):
        load_board([first, run("marginal", name="seed", tables=["a"], protocol=Protocol(split_seed=1))[0]])
    pd.read_csv(folder / "a.csv")[:90].to_csv(folder / "a.csv", index=False)
    with pytest.raises(ValueError, match="other data"):
        load_board([first, run("marginal", name="data", tables=["a"])[0]])


def test_a_winners_poor_coverage_stands_on_the_board(run):
    workdir, _ = run("narrow=toy_models:Line:spread=0.15", "marginal")
    coverage = pd.read_csv(workdir.results_file).query("model == 'narrow'")["coverage_90"].mean()
    text = as_markdown(load_board([workdir]))
    assert coverage < 0.3
    assert "| narrow | 1.000 (1) | 1.00 (1) | 1.000 (1) | 3 |" in text
    assert f"| narrow | {coverage:.3f} |" in text


def test_the_page_needs_no_other_file_and_names_stay_text(run, folder):
    name = r"<b>$\x$ | 表"
    (folder / "a.csv").rename(folder / f"{name}.csv")
    board = load_board([run(LINE, "marginal", only_folds=[0])[0]], only_folds=[0])
    page = as_html(board)

    links = re.findall(r'(?:src|href)="([^"]*)"', page)
    drawings = [base64.b64decode(link.removeprefix("data:image/svg+xml;base64,"), validate=True) for link in links]
    assert len(drawings) == 3
    assert name in ElementTree.fromstring(drawings[0]).itertext()
    assert "line against its best rival" in page
    assert "<b>" not in page
    assert r"\<b\>\$\\x\$ \| 表" in as_markdown(board)


def test_the_committed_results_are_sound_and_carry_todays_seals():
    workdir = Workdir(RESULTS)
    results = workdir.results().query("model in ('forest', 'conformal', 'catboost', 'ngboost')")
    assert not results.empty
    assert succeeded(results).all()
    for model, rows in results.groupby("model"):
        specification = f"{model}:categories=false" if model in ("conformal", "catboost") else model
        assert set(rows["seal"]) == {seal_of(contender(specification).terms(Protocol()))}


@pytest.mark.parametrize("perturbation", [None, *PERTURBATIONS])
def test_the_committed_ladders_are_complete_and_of_todays_rivals(perturbation):
    workdir = Workdir(RESULTS / (f"perturbed/{perturbation}" if perturbation else "ladder"))
    board = load_board([workdir], only_tables=["ladder"], only_folds=[0])
    for name in ("conformal_categories", "forest" if perturbation else "tuned"):
        rival = contender(name.removesuffix("_categories"))
        assert board.models[name] == rival.terms(Protocol(perturbation=perturbation))


def test_catboost_with_categories_is_not_merged_with_catboost_on_label_codes(run, tmp_path):
    shutil.copytree(RESULTS, tmp_path / "out", ignore=shutil.ignore_patterns("rows", "shipped"))
    with pytest.raises(ValueError, match=r"settings\.categories: absent -> true"):
        run("conformal")


def test_a_folder_of_format_1_opens_whole_and_takes_new_folds(run, fits):
    workdir, _ = run(LINE, tables=["a"], only_folds=[0, 1])
    edit(workdir, lambda rows: rows.loc[:, :"error"])
    workdir.seals_file.write_text(json.dumps(workdir.seals() | {"format_version": 1}))
    old = pd.read_csv(workdir.results_file)
    assert list(old) == list(pd.read_csv(RESULTS / "results.csv"))
    assert "| line | 1.000 | n/a | n/a | n/a | n/a |" in as_markdown(load_board([workdir], only_folds=[0, 1]))

    run(LINE, "marginal", tables=["a"])
    new = pd.read_csv(workdir.results_file)
    assert len(fits) == 5
    assert json.loads(workdir.seals_file.read_text())["format_version"] == 2
    pd.testing.assert_frame_equal(new.loc[:1, list(old)], old)
    assert load_board([workdir]).means("bias").isna().loc["a"].to_dict() == {"line": True, "marginal": False}


def test_perturbed_results_are_named_and_never_stand_beside_plain_ones(run):
    plain, _ = run(LINE, tables=["a"])
    wild = Protocol(perturbation="wild_target")
    with pytest.raises(ValueError, match='perturbation: absent -> "wild_target"'):
        run(LINE, tables=["b"], protocol=wild)
    perturbed, _ = run("marginal", name="wild", tables=["a"], protocol=wild)
    with pytest.raises(ValueError, match='perturbation: absent -> "wild_target"'):
        load_board([plain, perturbed])
    assert as_markdown(load_board([perturbed])).startswith("# Board under the perturbation wild_target")


def test_standard_errors_and_tail_shares_are_those_of_the_pooled_rows(run, folder):
    pd.read_csv(folder / "a.csv")[:50].to_csv(folder / "a.csv", index=False)
    workdir, _ = run("narrow=toy_models:Line:spread=0.3")
    board = load_board([workdir])
    rows = np.concatenate(list(workdir.row_scores("b", "narrow").values()))[:, 0]
    assert board.standard_errors("crps").loc["b", "narrow"] == pytest.approx(stats.sem(rows), rel=0.05)
    shares = board.means("above_0.999")["narrow"]
    assert board.pooled("above_0.999")["narrow"] == pytest.approx(shares @ [50, 100, 100] / 250)
    assert "| 3 of 3 |" in as_markdown(board)
    edit(workdir, lambda rows: rows.assign(bias=rows["bias"].mask(rows["table"] == "c", "-0.5")))
    assert "| 2 of 3 |" in as_markdown(load_board([workdir]))
