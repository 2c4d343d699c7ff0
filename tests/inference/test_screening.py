import numpy as np

from tfmjax.inference import TrainingRows
from tfmjax.inference.screening import screen


def wide(rows, columns):
    x = np.random.default_rng(0).normal(size=(rows, columns))
    x[::9, 5] = np.nan
    y = np.nan_to_num(x[:, 5]) + x[:, 70] ** 2
    return TrainingRows(x, np.arange(columns) == 3, y, np.ones(rows))


def test_a_very_wide_table_keeps_its_trends_its_bends_and_its_categories():
    kept = screen(wide(200, 900))
    assert {3, 5, 70} <= set(kept)
    assert len(kept) < 12


def test_a_table_with_enough_rows_or_few_columns_keeps_them_all():
    assert screen(wide(300, 200)) is None
    assert screen(wide(20, 100)) is None
