"""A CPU runs the model on NumPy. An accelerator runs the same code as padded XLA programs, as a CPU is made to here."""

import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose

from tfmjax import TFMRegressor
from tfmjax.inference import shapes

RANDOM = np.random.default_rng(0)
X = RANDOM.normal(size=(150, 3))
Y = np.sin(X[:, 0]) + X[:, 1] + 0.3 * RANDOM.normal(size=150)


@pytest.mark.skipif(shapes.compiled(), reason="An accelerator compiles.")
def test_a_default_fit_on_a_cpu_compiles_nothing(monkeypatch, caplog):
    monkeypatch.setenv("TFMJAX_CACHE_DIR", "off")
    with jax.log_compiles():
        TFMRegressor().fit(X[:131], Y[:131]).predict(X[131:])
    assert "Compiling" not in caplog.text


def test_both_give_the_same_forecasts_updates_and_totals(monkeypatch):
    def results(compiled):
        monkeypatch.setattr(shapes, "compiled", lambda: compiled)
        model = TFMRegressor(recipe=False).fit(X[:100], Y[:100])
        before = model.predict_quantiles(X[110:])
        return (
            before,
            model.update(X[100:102] / 2, Y[100:102] / 2).predict_quantiles(X[110:]),
            model.predict_total(X[110:]).std(),
        )

    (*plain, spread), (*compiled, compiled_spread) = results(False), results(True)
    assert_allclose(compiled, plain, atol=2e-3)
    assert compiled_spread == pytest.approx(spread, rel=0.1)
