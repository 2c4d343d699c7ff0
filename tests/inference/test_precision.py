import numpy as np
import pytest

from tfmjax.checkpoint import load_model
from tfmjax.inference import TrainingRows
from tfmjax.inference.context import read_context


@pytest.mark.parametrize(("noise", "dtype", "error"), [(0.3, np.float32, 0.15), (0, np.float64, 1e-4)])
def test_only_a_nearly_noiseless_table_is_solved_in_float64(noise, dtype, error):
    random = np.random.default_rng(0)
    x = random.normal(size=(260, 4))
    mean = x @ [1, -2, 0.5, 0]
    rows = TrainingRows(x, np.zeros(4, bool), mean + noise * random.normal(size=260), np.ones(260))
    context = read_context(load_model(), rows.take(slice(200)))
    assert context.memory.solution.coefficients.dtype == dtype
    assert np.abs(context.quantiles(x[200:])[0][:, 499] - mean[200:]).mean() < error
