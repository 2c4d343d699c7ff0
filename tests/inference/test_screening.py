import numpy as np

from tfmjax.inference import TrainingRows
from tfmjax.inference.screening import choose_screen


def wide(rows, columns):
    x = np.random.default_rng(0).normal(size=(rows, columns))
    x[::9, 5] = np.nan
    y = np.nan_to_num(x[:, 5]) + x[:, 70] ** 2
    return TrainingRows(x, np.arange(columns) == 3, y, np.ones(rows))


def test_a_very_wide_table_keeps_its_trends_its_bends_and_its_categories():
    screen = choose_screen(wide(200, 900))
    assert {3, 5, 70} <= set(screen.kept)
    assert len(screen.kept) < 12
    assert len(screen.components) == 0


def test_factors_that_many_columns_share_come_back_as_components():
    random = np.random.default_rng(0)
    factors = random.normal(size=(300, 2))
    x = factors @ random.normal(size=(2, 900)) + 3 * random.normal(size=(300, 900))
    screen = choose_screen(TrainingRows(x[:200], np.zeros(900, bool), factors[:200].prod(axis=1), np.ones(200)))
    scores = np.column_stack([screen(x[200:])[:, len(screen.kept) :], np.ones(100)])
    assert len(screen.components) == 2
    assert np.linalg.lstsq(scores, factors[200:])[1].max() / 100 < 0.05
    np.testing.assert_array_equal(screen(x[[7]]), screen(x)[[7]])


def test_a_table_with_enough_rows_or_few_columns_keeps_them_all():
    assert choose_screen(wide(300, 200)) is None
    assert choose_screen(wide(20, 100)) is None
