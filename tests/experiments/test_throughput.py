import time

import pytest

from experiments import accelerator
from experiments.throughput import __main__ as command
from experiments.throughput import commands, models
from experiments.throughput.report import Row, markdown
from experiments.throughput.rows import Inputs, all_rows
from experiments.throughput.runner import Case, run
from experiments.throughput.timing import Timing, clock


def toy(*figures, **options):
    """A case that reports these cold and warm seconds."""
    return Case(f"toy {figures[0]}", "experiments.throughput.timing:Timing", figures, **options)


def test_cases_run_apart_and_neither_a_failure_nor_a_missing_peer_costs_the_others(tmp_path):
    good, absent, crash = toy(3.0, 1.0), toy(2.0, needs=("no_such_peer",)), Case("crash", "os:_exit", (7,))
    outcomes = run([crash, absent, good], tmp_path)
    assert (outcomes[good].cold, outcomes[good].warm) == (3, 1)
    assert outcomes[good].host_bytes > 1e6
    assert outcomes[absent] == "skipped: no_such_peer is not installed"
    assert outcomes[crash] == "failed with status 7"


def test_a_run_stops_at_its_deadline_and_the_next_keeps_what_had_finished(tmp_path):
    first, endless = toy(3.0, 1.0), Case("endless", "time:sleep", (3600,))
    before = run([first], tmp_path)
    assert run([endless, first], tmp_path, seconds=0.05) == {endless: "not run: out of time", **before}


def test_each_peer_that_ran_is_set_against_our_warm_time():
    ours, fast, slow, absent = toy(9), toy(3), toy(8), toy(1)
    outcomes = {ours: Timing(9, 2, compiling=4.5), fast: Timing(5, 3), slow: Timing(8), absent: "skipped: no"}
    lines = markdown([Row("toy", "Work", ours, (fast, slow, absent))], outcomes).splitlines()[2:]
    cells = [[cell.strip() for cell in line.split("|")[1:-1]] for line in lines]
    assert [(row[3], row[5], row[6]) for row in cells] == [
        ("2", "", "50% of it compiling"),
        ("3", "1.50x", ""),
        ("ran once", "4.00x", ""),
        ("", "", "skipped: no"),
    ]


def test_scaling_up_pays_for_compilation_once_and_says_so():
    assert Timing(12, 2).scaled_up(0.25, "rows") == Timing(18, 8, "scaled up from 25.0% of the rows")
    assert Timing(3).scaled_up(0.5, "iterations").best == 6
    assert Timing(3).scaled_up(1, "rows") == Timing(3)


def test_a_slow_peer_runs_once():
    calls = []
    assert clock(lambda: calls.append(time.sleep(0.001)), once_past=0).warm is None
    assert len(calls) == 1


def test_nested_and_overlapping_compilations_count_once():
    assert commands.covered([(1, 2), (0, 4), (3, 5), (7, 8)]) == 6


def test_a_fraction_of_catboost_is_labelled():
    pytest.importorskip("catboost")
    assert models.fold("catboost", 30, 6, 5, None, 0.002).note == "scaled up from 0.2% of the iterations"


def test_names_select_whole_sections_or_rows_and_a_wrong_one_is_refused():
    rows = all_rows(Inputs())
    chosen = command.select(rows, ["predict/1", "size"])
    assert [row.name for row in chosen] == ["predict/1", "size/100000x20", "size/1000000x20", "size/2400x2000"]
    with pytest.raises(ValueError, match="No section or row is named 'bar'"):
        command.select(rows, ["bar"])


def test_the_quick_choice_yields_to_other_flags_and_writes_its_table(tmp_path, capsys):
    assert command.main(["throughput", "--quick", "--max_minutes=0", f"--workdir={tmp_path}"]) == 0
    table = (tmp_path / "table.md").read_text()
    assert table == capsys.readouterr().out
    assert "not run: out of time" in table


def test_an_accelerator_stage_that_fails_or_overruns_is_retried_and_a_finished_one_is_not(tmp_path):
    stages = [
        accelerator.Stage("fails", ["timeit", "--no-such-flag"], 60),
        accelerator.Stage("overruns", ["timeit", "import time; time.sleep(60)"], 0.05),
        accelerator.Stage("works", ["platform"], 60),
    ]
    first, second = (accelerator.run_stages(stages, tmp_path, time.monotonic() + 60) for _ in range(2))
    assert list(first.values()) == ["failed with status 2", "ran out of time; the same command resumes", "finished"]
    assert second == first | {"works": "finished earlier"}
