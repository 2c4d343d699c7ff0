import shutil

import numpy as np
import pytest

from tfmjax.benchmark.contenders import contender
from tfmjax.benchmark.ladder import climb, run_ladder
from tfmjax.benchmark.protocol import Protocol
from tfmjax.benchmark.results import Workdir
from tfmjax.benchmark.sources import find_sources

TABLES = [f"t{index}" for index in range(16)]


def simulated(rng, *, rows, noise, worse=None, asked=None):
    """Skewed row scores, on which both models share each row's difficulty."""

    def paired_rows(tables):
        if asked is not None:
            asked.extend(tables)
        pairs = rng.exponential(size=(len(tables), 1, rows, 2)) * rng.lognormal(0, noise, (len(tables), 2, rows, 2))
        return [(new * (worse or {}).get(table, 1), old) for table, (new, old) in zip(tables, pairs, strict=True)]

    return paired_rows


def test_an_equal_candidate_passes_nine_times_in_ten():
    # Rows this few and noisy often differ by over 2%, so the test and its correction do the work.
    paired_rows = simulated(np.random.default_rng(0), rows=200, noise=0.3)
    assert sum(list(climb(TABLES, paired_rows))[-1].passed for _ in range(100)) >= 90


def test_the_ladder_stops_at_the_rung_with_the_worse_table_and_runs_no_further():
    asked = []
    rungs = list(
        climb(TABLES, simulated(np.random.default_rng(0), rows=3000, noise=0.2, worse={"t2": 1.06}, asked=asked))
    )
    assert [(rung.tables, rung.passed) for rung in rungs] == [(1, True), (4, False)]
    assert set(rungs[-1].tests.query("worse")["table"]) == {"t2"}
    assert asked == TABLES[:4]


@pytest.mark.parametrize(("factor", "sizes"), [(0.5, [1, 4, 12, 16]), (1.015, [1, 4, 12, 16]), (1.025, [1])])
def test_a_certain_loss_fails_only_beyond_two_percent(factor, sizes):
    paired_rows = simulated(np.random.default_rng(0), rows=500, noise=0, worse=dict.fromkeys(TABLES, factor))
    rungs = list(climb(TABLES, paired_rows))
    assert ([rung.tables for rung in rungs], rungs[-1].passed) == (sizes, factor < 1.02)


def test_a_loss_on_one_row_is_not_enough():
    old = np.ones((100, 2))
    new = np.vstack([[50, 50], old[1:]])
    assert next(climb(["t"], lambda _: [(new, old)])).passed


@pytest.fixture
def verdicts(folder, tmp_path, fits):
    def verdicts(*models):
        contenders = map(contender, models)
        rungs = run_ladder(find_sources(str(folder)), *contenders, Workdir(tmp_path / "out"), Protocol())
        return [rung.passed for rung in rungs]

    return verdicts


def test_an_incumbent_is_fitted_once_unless_its_row_scores_are_lost(verdicts, fits, tmp_path):
    assert verdicts("marginal", "toy_models:Line") == [False]
    assert verdicts("toy_models:Line", "toy_models:Line") == [True, True]
    assert len(fits) == 15
    shutil.rmtree(tmp_path / "out" / "rows")
    assert verdicts("marginal", "toy_models:Line") == [False]
    assert len(fits) == 20


def test_a_failed_fold_gives_no_verdict(verdicts):
    with pytest.raises(ValueError, match="Overflowing on a, fold 0"):
        verdicts("toy_models:Overflowing", "marginal")
