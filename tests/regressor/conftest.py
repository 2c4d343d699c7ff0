import types

import numpy as np
import pytest

from tfmjax import TFMRegressor


def draw(rows, seed):
    random = np.random.default_rng(seed)
    x = random.normal(size=(rows, 4))
    return x, np.sin(x[:, 0]) + x[:, 1] + 0.3 * random.normal(size=rows)


@pytest.fixture(scope="session")
def draw_rows():
    return draw


@pytest.fixture(scope="session")
def bare():
    """Fits the shipped weights without the recipe."""
    return lambda x, y, **options: TFMRegressor(recipe=False, **options).fit(x, y)


@pytest.fixture(scope="session")
def plain(bare):
    """A well-behaved table, its fit and its forecasts, for others to be compared with."""
    (x, y), (new_x, new_y) = draw(200, seed=0), draw(300, seed=1)
    for array in (x, y, new_x, new_y):
        array.flags.writeable = False
    model = bare(x, y)
    return types.SimpleNamespace(x=x, y=y, new_x=new_x, new_y=new_y, model=model, q=model.predict_quantiles(new_x))
