import subprocess
import sys
from pathlib import Path

import jax
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from python_calamine import CalamineWorkbook

from tfmjax import TFMRegressor
from tfmjax.cli import command, outputs, predict, warmup
from tfmjax.recipe import finetune

FIT = "--train=train.csv --target=price --norecipe"


def run(flags):
    predict.main(["predict", *flags.split()])


def read_workbook(path):
    names, *rows = CalamineWorkbook.from_path(path).get_sheet_by_index(0, load_merged_cells=False).to_python()
    return pd.DataFrame(rows, columns=names)


@pytest.fixture(autouse=True)
def houses(tmp_path, monkeypatch):
    """Writes train.csv (200 rows) and test.csv (40 rows, no target) into the working folder."""
    random = np.random.default_rng(0)
    frame = pd.DataFrame({"id": [f"{n:04}" for n in range(240)], "area": random.uniform(30, 150, 240).round(1)})
    frame["town"] = random.choice(["Bern", "Köln", "007"], 240)
    frame["price"] = (3 * frame["area"] + 80 * (frame["town"] == "Bern") + random.normal(0, 15, 240)).round(2)
    monkeypatch.chdir(tmp_path)
    frame[:200].to_csv("train.csv", index=False)
    frame[200:].drop(columns="price").to_csv("test.csv", index=False)
    return frame


@pytest.fixture
def expected(houses):
    features = houses[["area", "town"]]
    model = TFMRegressor(recipe=False).fit(features[:200], houses["price"][:200])
    return model.predict_distribution(features[200:])


def test_the_output_holds_the_identifiers_and_the_estimators_forecasts(houses, expected):
    run(f"{FIT} --test=test.csv --output=new/out.csv --keep=id --quantiles=0.9,0.1")
    written = pd.read_csv("new/out.csv", dtype={"id": str})
    assert list(written) == ["id", "mean", "q0.9", "q0.1"]
    assert written["id"].tolist() == houses["id"][200:].tolist()
    assert_allclose(written.iloc[:, 1:], np.column_stack([expected.mean(), expected.ppf([0.9, 0.1])]))


def test_a_spreadsheet_export_with_gaps_in_the_target_gives_the_same(houses, expected, capsys):
    table = houses[:200].to_csv(sep=";", decimal=",", index=False)
    Path("train.csv").write_text(f"Sales 2024\n\n{table}0900;55,5;Bern;\n0901;70;Bern;unsold\n", encoding="utf-8-sig")
    run(f"{FIT} --test=test.csv --output=out.parquet --keep=id")
    assert "Skipped 2 of 202 training rows without a number in 'price', such as 'unsold'" in capsys.readouterr().err
    assert_allclose(pd.read_parquet("out.parquet")["mean"], expected.mean())


def test_a_saved_fit_knows_a_level_that_looks_like_a_number(houses, expected):
    run(f"{FIT} --keep=id --save=fit")
    rows = (houses["town"][200:] == "007").to_numpy()
    houses[200:][rows].to_csv("test.csv", index=False)
    run("--load=fit --test=test.csv --output=out.tsv")
    # Float32 products round differently in a batch of another size.
    assert_allclose(pd.read_csv("out.tsv", sep="\t")["mean"], expected.mean()[rows], rtol=1e-4)


def test_groups_and_time_reach_the_fit(houses):
    days = pd.date_range("2024-01-01", periods=200).strftime("%d.%m.%Y")
    houses[:200].assign(agent=np.arange(200) % 5, day=days).to_csv("train.csv", index=False)
    run(f"{FIT} --keep=id,day --groups=agent --time=day --save=fit")
    fit = TFMRegressor.load("fit").fit_
    assert fit.rows.groups.tolist() == [0, 1, 2, 3, 4] * 40
    assert (np.diff(fit.rows.time) == 1).all()
    assert (fit.schema.encoder.kinds_["agent"], fit.schema.encoder.kinds_["day"]) == (["categories"], ["dates"])


@pytest.mark.parametrize(("test", "basis"), [("", "a second fit"), ("--test=known.csv", "40 rows of the test table")])
def test_the_report_ranks_the_columns_and_keeps_their_names_as_text(houses, test, basis):
    houses = houses.rename(columns={"area": "<script>area", "price": r"$\price$"})
    houses[:200].to_csv("train.csv", index=False)
    houses[200:].to_csv("known.csv", index=False)
    run(rf"--train=train.csv --target=$\price$ --norecipe --keep=id --report=report.html {test}")
    page = Path("report.html").read_text(encoding="utf-8")
    assert basis in page and "<script>" not in page
    assert page.index("<td>&lt;script&gt;area") < page.index("<td>town")
    assert page.count('src="data:image/svg+xml') == page.count("src=") == 2


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--train=train.csv --target=prise --test=test.csv", "no column 'prise'. Did you mean 'price'?"),
        ("--train=train.csv --target=town --test=train.csv", "'town' must hold numbers"),
        ("--train=train.csv --target=area --test=test.csv", "test.csv has no column 'price'"),
        ("--train=nowhere.csv --target=price --test=test.csv", "nowhere.csv does not exist"),
        ("--test=test.csv", "Give either --train"),
        (FIT, "--test is required"),
        (f"{FIT} --test=test.csv --quantiles=0.5,90", "90 does not"),
        (f"{FIT} --test=test.csv --output=./test.csv", "would write over --test"),
        (f"{FIT} --test=test.csv --output=a --report=a", "would write over --output"),
        (f"{FIT} --test=test.csv --save=.", "would write over --train"),
        (f"{FIT} --save=test.csv/fit", "Cannot write test.csv/fit"),
        (f"{FIT} --test=test.csv --output=out.xls", "Name an .xlsx file"),
        (f"{FIT} --test=test.csv --bounds=0", "bounds must be"),
        ("--load=. --test=test.csv", "is not a saved fit"),
        ("--load=fit --test=test.csv --bounds=0,inf", "--bounds shapes a fit"),
    ],
)
def test_a_mistake_gets_one_line_and_changes_no_file(flags, message):
    before = {path: path.read_bytes() for path in Path().iterdir()}
    with pytest.raises(SystemExit) as stop:
        run(flags)
    assert message in str(stop.value) and "\n" not in str(stop.value)
    assert {path: path.read_bytes() for path in Path().iterdir()} == before


def test_text_that_a_spreadsheet_would_run_stays_text():
    outputs.write_table(pd.DataFrame({"=id": ["=1+1", "@a", "-5", "-a", "b", None], "mean": -1.5}), Path("out.csv"))
    cells = [line.split(",")[0] for line in Path("out.csv").read_text().splitlines()]
    assert cells == ["'=id", "'=1+1", "'@a", "-5", "'-a", "b", ""]


def test_an_overwritten_output_keeps_its_mode():
    Path("out.csv").touch(0o600)
    outputs.write_table(pd.DataFrame({"mean": [1.5]}), Path("out.csv"))
    assert Path("out.csv").stat().st_mode & 0o777 == 0o600


def test_a_workbook_holds_text_as_text_and_numbers_as_numbers():
    cells = ["=1+1", "{=A1}", "007", "https://example.org", 10**17 + 1, 7, None]
    outputs.write_table(pd.DataFrame({"=id": cells, "mean": -1.5}), Path("out.xlsx"))
    assert read_workbook("out.xlsx").to_dict("list") == {"=id": [*cells[:4], str(cells[4]), 7, ""], "mean": [-1.5] * 7}


def test_both_tables_may_be_sheets_of_one_workbook(houses, expected):
    with pd.ExcelWriter("houses.xlsx") as book:
        houses[:200].to_excel(book, sheet_name="sold", index=False)
        houses[200:].to_excel(book, sheet_name="listed", index=False, startrow=2)
    sheets = "--train=houses.xlsx --sheet=sold --test=houses.xlsx --test_sheet=listed"
    run(f"{sheets} --target=price --norecipe --keep=id --output=out.xlsx")
    written = read_workbook("out.xlsx")
    assert written["id"].tolist() == houses["id"][200:].tolist()
    assert_allclose(written["mean"], expected.mean())


def test_the_test_table_is_read_as_training_was_and_keeps_every_record(houses):
    lines = [f"{row.area:.1f};{round(row.price)}.000;{row.town}".replace(".", ",", 1) for row in houses.itertuples()]
    Path("train.csv").write_text("\n".join(["area;price;town", *lines[:200], "50,5;on request;Bern"]), encoding="utf-8")
    Path("test.csv").write_text("area;town\nunknown;Bern\n;\n100;Köln\n", encoding="utf-8")
    run(f"{FIT} --test=test.csv --output=out.csv")
    means = pd.read_csv("out.csv")["mean"]
    assert len(means) == 3 and abs(means[2] - 300_000) < 20_000

    Path("test.csv").write_text("price;town\n150.000;Köln\n", encoding="utf-8")
    run("--train=train.csv --target=area --norecipe --save=fit")
    run("--load=fit --test=test.csv --output=out.csv")
    assert abs(pd.read_csv("out.csv")["mean"][0] - 50) < 10


def test_the_command_prints_forecasts_from_a_new_process(expected):
    arguments = [sys.executable, "-m", "tfmjax", "predict", *FIT.split(), "--test=test.csv", "--keep=id"]
    lines = subprocess.run(arguments, capture_output=True, text=True, check=True).stdout.splitlines()
    assert lines[0] == "id,mean,q0.05,q0.25,q0.5,q0.75,q0.95"
    assert_allclose([float(line.split(",")[1]) for line in lines[1:]], expected.mean(), rtol=1e-6)


def test_the_command_lists_what_it_can_do(capsys):
    command.main(["tfmjax"])
    assert "pretrain" in capsys.readouterr().out
    with pytest.raises(SystemExit, match="'fit' is not a command"):
        command.main(["tfmjax", "fit"])


def test_totals_come_by_label_or_for_the_whole(houses, expected):
    run(f"{FIT} --test=test.csv --keep=id --total_by=town --output=towns.csv")
    run(f"{FIT} --test=test.csv --keep=id --total --output=all.csv")
    towns, means = pd.read_csv("towns.csv", dtype={"town": str}, index_col="town"), pd.Series(expected.mean())
    assert_allclose(towns["mean"].sort_index(), means.groupby(houses["town"][200:].to_numpy()).sum(), rtol=0.01)
    assert_allclose(pd.read_csv("all.csv")["mean"], [means.sum()], rtol=0.01)


def test_an_exposure_is_read_from_both_tables():
    Path("test.csv").write_text("area;town\n50,5;Bern\n101;Bern\n", encoding="utf-8")
    run(f"{FIT} --keep=id --exposure=area --save=fit")
    run("--load=fit --test=test.csv --output=out.csv")
    small, large = pd.read_csv("out.csv")["mean"]
    assert large == pytest.approx(2 * small, rel=1e-4) and 300 < large < 450


def test_the_report_opens_with_a_verdict_and_follows_the_horizon(houses):
    houses = houses.assign(
        day=pd.date_range("2024-01-01", periods=240), price=houses["price"] * np.repeat([1, 1.5], [200, 40])
    )
    houses[:200].to_csv("train.csv", index=False)
    houses[200:].to_csv("test.csv", index=False)
    run(f"{FIT} --keep=id --time=day --test=test.csv --output=out.csv --report=report.html")
    page = Path("report.html").read_text(encoding="utf-8")
    assert page.index("The forecasts failed") < page.index("% too low") < page.index("Days past the last training row")
    assert "<td>1 to 7<td>7" in page


def test_warmup_leaves_nothing_for_fine_tuning_to_compile(tmp_path, monkeypatch):
    monkeypatch.setenv("TFMJAX_CACHE_DIR", str(tmp_path / "cache"))
    monkeypatch.setattr(finetune._descend, "_programs", {})
    warmup.main(["warmup", "--rows=200", "--columns=8"])
    finetune._descend._programs.clear()
    monkeypatch.delattr(jax.stages.Lowered, "compile")
    run("--train=train.csv --target=price --keep=id --min_significance=0 --finetune_steps=6 --folds=1 --save=fit")
    assert "judges" in TFMRegressor.load("fit").fit_report_["finetune"]
