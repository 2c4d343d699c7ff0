import numpy as np
import pytest

from tfmjax.inference import TrainingRows
from tfmjax.inference.screening import screen as screened
from tfmjax.inference.screening import too_wide


def wide(rows, columns):
    x = np.random.default_rng(0).normal(size=(rows, columns))
    x[::9, 5] = np.nan
    y = np.nan_to_num(x[:, 5]) + x[:, 70] ** 2
    return TrainingRows(x, np.arange(columns) == 3, y, np.ones(rows))


def test_a_very_wide_table_keeps_its_trends_its_bends_and_its_categories():
    screen, _ = screened(wide(200, 900))
    assert {3, 5, 70} <= set(screen.kept)
    assert len(screen.kept) < 12
    assert len(screen.sums) == 0


def test_factors_that_many_columns_share_come_back_as_components():
    random = np.random.default_rng(0)
    factors = random.normal(size=(300, 2))
    x = factors @ random.normal(size=(2, 900)) + 3 * random.normal(size=(300, 900))
    screen, _ = screened(TrainingRows(x[:200], np.zeros(900, bool), factors[:200].prod(axis=1), np.ones(200)))
    scores = np.column_stack([screen(x[200:])[:, len(screen.kept) :], np.ones(100)])
    assert len(screen.sums) == 2
    assert np.linalg.lstsq(scores, factors[200:])[1].max() / 100 < 0.05
    np.testing.assert_array_equal(screen(x[[7]]), screen(x)[[7]])


def test_a_weak_column_is_found_once_the_strong_ones_are_accounted_for():
    x = np.random.default_rng(0).random((400, 900))
    y = x[:, :8].sum(axis=1) + 0.25 * x[:, 500]
    assert 500 in screened(TrainingRows(x, np.zeros(900, bool), y, np.ones(400)))[0].kept


def test_a_table_with_enough_rows_or_few_columns_keeps_them_all():
    assert not too_wide(400, 200) and not too_wide(20, 100)
    assert too_wide(399, 200) and too_wide(100_000, 2000)


@pytest.mark.parametrize(("columns", "least"), [(400, 0.6), (1200, 0.35)])
def test_many_weak_effects_are_gathered_without_a_row_or_its_copy_vouching_for_itself(columns, least):
    random = np.random.default_rng(0)
    x = random.normal(size=(1000, columns))
    y = x @ random.normal(size=columns) / columns**0.5 + 0.3 * random.normal(size=1000)
    twice = np.tile(np.arange(500), 2)
    screen, rows = screened(TrainingRows(x[twice], np.zeros(columns, bool), y[twice], np.ones(1000)))
    seen, new = np.corrcoef(rows.x[:, -1], rows.y)[0, 1], np.corrcoef(screen(x[500:])[:, -1], y[500:])[0, 1]
    assert new > least
    assert abs(seen - new) < 0.12
    np.testing.assert_array_equal(rows.x[:500], rows.x[500:])
