import concurrent.futures
import gzip

import numpy as np
import pandas as pd
import pytest

from tfmjax.benchmark.contenders import contender
from tfmjax.benchmark.evaluate import Shard
from tfmjax.benchmark.protocol import Protocol
from tfmjax.benchmark.results import SECONDS
from tfmjax.benchmark.seal import plain

LINE = "line=toy_models:Line"


def scores(workdir):
    return workdir.results().drop(columns=list(SECONDS))


def test_each_table_model_and_fold_gets_one_finite_row(run):
    workdir, failures = run(LINE, "marginal")
    results = pd.read_csv(workdir.results_file)

    assert not failures
    assert sorted(results[["table", "model", "fold"]].to_numpy().tolist()) == [
        [table, model, fold] for table in "abc" for model in ("line", "marginal") for fold in range(5)
    ]
    assert np.isfinite(results.drop(columns="error").select_dtypes("number")).all(axis=None)
    assert results.groupby("model")["crps"].mean()["line"] == pytest.approx(1 / np.sqrt(np.pi), rel=0.1)


def test_a_model_sees_the_raw_frame_and_nothing_of_the_test_rows(run, fits):
    run(LINE, tables=["a"], only_folds=[0])
    (fit,) = fits
    assert list(fit["frame"]) == list(fit["queries"]) == ["x", "shop"]
    assert set(fit["frame"]["shop"]) == set("pqrstuvw")
    assert not set(fit["frame"]["x"]) & set(fit["queries"]["x"])


def test_a_failed_fold_is_recorded_and_only_it_runs_again(run, fits, monkeypatch):
    monkeypatch.setenv("TOY_FAILS_AT", "2")
    workdir, failures = run(LINE, tables=["a"])
    assert failures == ['line on a, fold 1: RuntimeError: out of memory, "again"']
    assert list(workdir.results()["error"] != "") == [False, True, False, False, False]

    assert run(LINE, tables=["a"])[1] == []
    assert len(fits) == 6
    assert list(workdir.results()["error"]) == [""] * 5


def test_a_forecast_of_the_right_length_with_an_infinity_fails(run):
    assert "NaN or infinity" in run("toy_models:Overflowing", tables=["a"], only_folds=[0])[1][0]


def test_a_broken_table_fails_alone(run, folder):
    (folder / "a.csv").write_text("x,tarjet\n1,2\n")
    (folder / "b.csv.gz").write_bytes(b"not gzip")
    _, failures = run(LINE, only_folds=[0])
    assert [failure.split(",")[0] for failure in failures] == ["line on a", "line on b"]
    assert "Did you mean 'tarjet'" in failures[0]


def test_rows_without_a_target_are_skipped_and_counted(run, folder, capsys):
    frame = pd.read_csv(folder / "a.csv")
    frame.assign(target=frame["target"].mask(frame.index < 10)).to_csv(folder / "a.csv", index=False)
    workdir, _ = run(LINE, tables=["a"], progress=True)
    assert "a: skipped 10 rows without a target" in capsys.readouterr().err
    assert workdir.results()["test_rows"].astype(int).sum() == 90


def test_shards_that_share_a_workdir_at_once_add_up_to_the_whole_run(run):
    with concurrent.futures.ThreadPoolExecutor(4) as pool:
        sharded, *_ = pool.map(lambda index: run("marginal", shard=Shard(index, 4))[0], range(4))
    pd.testing.assert_frame_equal(scores(sharded), scores(run("marginal", name="whole")[0]))
    assert sorted(sharded.row_scores("a", "marginal")) == [0, 1, 2, 3, 4]


def test_a_shard_keeps_its_share_whatever_has_finished(run, fits):
    for index in (2, 0, 2, 1):
        workdir, _ = run(LINE, shard=Shard.parse(f"{index}/3"))
    assert len(fits) == len(workdir.results()) == 15


def test_groups_and_time_shape_the_folds_and_reach_a_fit_that_takes_them(run, folder, fits):
    frame = pd.read_csv(folder / "a.csv")
    frame["day"] = pd.date_range("2024-01-01", periods=100)[::-1].strftime("%d/%m/%Y")
    frame.to_csv(folder / "a.csv", index=False)

    assert not run(LINE, "marginal", tables=["a"], only_folds=[1], protocol=Protocol(groups="shop"))[1]
    assert not run(LINE, name="timed", tables=["a"], only_folds=[1], protocol=Protocol(time="day"))[1]

    grouped, timed = fits
    assert not set(grouped["frame"]["shop"]) & set(grouped["queries"]["shop"])
    assert len(set(zip(grouped["groups"], grouped["frame"]["shop"], strict=True))) == len(set(grouped["groups"]))
    seen, asked = (pd.to_datetime(timed[side]["day"], dayfirst=True) for side in ("frame", "queries"))
    assert seen.max() < asked.min()
    np.testing.assert_array_equal(np.argsort(timed["time"]), np.argsort(seen))


@pytest.mark.parametrize(
    ("model", "protocol", "weights", "difference"),
    [
        (f"{LINE}:spread=0.5", Protocol(), "old", r"settings\.spread: 1 -> 0\.5"),
        (LINE, Protocol(train_rows=50), "old", r"protocol\.train_rows: 2400 -> 50"),
        (LINE, Protocol(), "new", 'weights: "old" -> "new"'),
    ],
)
def test_a_second_table_cannot_be_run_under_another_seal(run, monkeypatch, model, protocol, weights, difference):
    monkeypatch.setenv("TOY_WEIGHTS", "old")
    workdir, _ = run(LINE, tables=["a"], only_folds=[0])
    before = workdir.results_file.read_bytes(), workdir.seals()
    monkeypatch.setenv("TOY_WEIGHTS", weights)
    with pytest.raises(ValueError, match=difference):
        run(model, tables=["b"], protocol=protocol)
    assert (workdir.results_file.read_bytes(), workdir.seals()) == before


def test_a_model_that_never_finished_a_fold_may_be_mended(run):
    assert run(f"{LINE}:spread=wide", tables=["a"], only_folds=[0])[1]
    assert not run(LINE, tables=["a"], only_folds=[0])[1]


def test_changed_data_is_refused_but_the_same_data_gzipped_is_not(run, folder, fits):
    run(LINE, tables=["a"], only_folds=[0])
    text = (folder / "a.csv").read_bytes()
    (folder / "a.csv").unlink()
    (folder / "a.csv.gz").write_bytes(gzip.compress(text))
    run(LINE, tables=["a"], only_folds=[0])
    assert len(fits) == 1

    (folder / "a.csv.gz").write_bytes(gzip.compress(text + b"0,p,0\n"))
    with pytest.raises(ValueError, match=r"other data.*\n  a: "):
        run("marginal")


def test_spelling_out_a_default_keeps_the_seal():
    assert contender("forest:trees=200.0").identity == contender("forest").identity
    assert contender("forest:trees=50").name != contender("forest:trees=60").name
    assert "0x" not in str(plain({"rule": np.mean, "state": np.random.RandomState(0)}))


@pytest.mark.parametrize("name", ["=1+1", "NA", "007", '\'quoted, "too"'])
def test_a_tables_name_stays_text_and_still_resumes(run, folder, fits, name):
    (folder / "a.csv").rename(folder / f"{name}.csv")
    for _ in range(2):
        workdir, _ = run(LINE, tables=[name], only_folds=[0])
    assert (list(workdir.results()["table"]), len(fits)) == ([name], 1)
    assert "\n=" not in workdir.results_file.read_text()


def test_a_results_file_from_elsewhere_is_left_alone(run, tmp_path):
    (tmp_path / "out").mkdir()
    (tmp_path / "out" / "results.csv").write_text("mine\n")
    with pytest.raises(ValueError, match=r"no seals\.json"):
        run(LINE)
    assert (tmp_path / "out" / "results.csv").read_text() == "mine\n"


@pytest.mark.parametrize(
    ("models", "complaint"),
    [
        (["forrest"], "Choose from tfmjax, forest"),
        (["toy_models:Curve"], "Cannot import"),
        (["forest:leaves=3"], "leaves"),
        (["sklearn.linear_model.Ridge"], "no method predict_quantiles"),
        (["../up=forest"], "cannot name a model"),
        (["marginal", "marginal=forest"], "2 models are named marginal"),
    ],
)
def test_a_bad_model_is_refused_before_anything_is_written(run, tmp_path, models, complaint):
    with pytest.raises(ValueError, match=complaint):
        run(*models)
    assert not (tmp_path / "out").exists()
