import numpy as np
import pandas as pd
import pytest

from experiments import prior_audit


def test_statistics_recover_what_was_planted():
    rng = np.random.default_rng(0)
    x = np.column_stack([rng.normal(size=400), rng.integers(10, size=400), rng.integers(2, size=400)])
    y = np.abs(x[:, 0])
    x[:60, 1] = np.nan
    x[300:] = x[200:300]
    y[300:] = y[200:300] + 0.01 * (np.arange(100) < 60)
    described = prior_audit.describe(x, y, np.array([False, True, False]))
    assert described["R² of extra trees"] > 0.9 and described["R² of trees less that of ridge"] > 0.8
    assert described["Rows with repeated features"] == pytest.approx(0.25)
    assert described["Rows copied whole"] == pytest.approx(0.1)
    assert described["Missing cells"] == pytest.approx(0.05)
    assert described["Levels of the largest category (log10)"] == pytest.approx(1)


def test_the_command_prints_a_table_and_writes_a_figure(tmp_path, capsys):
    rng = np.random.default_rng(0)
    for name in "ab":
        table = pd.DataFrame(rng.normal(size=(60, 3)), columns=["u", "v", "target"])
        table.to_csv(tmp_path / f"{name}.csv", index=False)
    figure = tmp_path / "out" / "audit.png"
    prior_audit.main(["prior_audit", f"--tables={tmp_path}", f"--figure={figure}", "--draws=4"])
    assert "| 2 real tables | 4 synthetic |" in capsys.readouterr().out
    assert figure.read_bytes().startswith(b"\x89PNG")
