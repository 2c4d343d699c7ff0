"""The GP's algebra, against plain NumPy and automatic differentiation."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose

from tfmjax.model.context import prepare
from tfmjax.model.gp import linalg
from tfmjax.model.gp.kernel import covariance, locate, make_inputs, make_kernel
from tfmjax.model.gp.marginal_likelihood import evaluate
from tfmjax.model.gp.updates import initial_hyperparameters
from tfmjax.model.targets import describe_target

QUICK = {"xla_backend_optimization_level": 0}


@pytest.fixture(autouse=True)
def float64():
    with jax.enable_x64(True):
        yield


@pytest.mark.parametrize("panel", [30, 11])
def test_evidence_is_the_likelihoods_gradient_and_its_means_leave_each_row_out(panel, monkeypatch):
    monkeypatch.setattr(linalg, "_XLA_PANEL", panel)
    rng = np.random.default_rng(0)
    x = np.column_stack([rng.normal(size=(30, 2)), np.minimum(rng.integers(12, size=30), np.arange(30))])
    y, projection = np.sin(x[:, 0]) + x[:, 2] % 3 + 0.1 * rng.normal(size=30), rng.normal(size=(3, 6)) / 3

    def both(x, y):
        context = prepare(x, y, jnp.array([False, False, True]), jnp.ones(30), y, slots=16)
        logs, used = initial_hyperparameters(context.columns.live), context.duplicates.distinct
        inputs, target = make_inputs(context.features, projection), context.groups.warped[:, 0]
        found = evaluate(
            inputs, context.groups, used, make_kernel(logs, context.columns), context.columns, context.target, False
        )

        def matrix(logs):
            trial = make_kernel(logs, context.columns)
            points = locate(inputs, trial)
            return covariance(points, points, trial, panel=True).total + (trial.nugget + trial.noise) * np.eye(30)

        def twice_log_likelihood(logs):
            k = found.amplitude * matrix(logs)
            return -target @ jnp.linalg.solve(k, target) - jnp.linalg.slogdet(k)[1]

        return found, jax.grad(twice_log_likelihood)(logs), matrix(logs), target

    found, gradient, k, target = jax.device_get(jax.jit(both, compiler_options=QUICK)(x, y))
    for fit, complexity, wanted in zip(found.fit, found.complexity, gradient, strict=True):
        assert_allclose(fit - complexity, wanted, atol=1e-4)
    for row in range(30):
        rest = np.arange(30) != row
        assert_allclose(found.left_out.warped[row], k[row, rest] @ np.linalg.solve(k[rest][:, rest], target[rest]))


@pytest.mark.parametrize("seed", range(4))
def test_warps_invert_and_knots_hold_every_value_of_a_discrete_target(seed):
    y = np.random.default_rng(seed).poisson(2 + seed, size=80) ** 2.0
    target, outcomes = jax.jit(describe_target, compiler_options=QUICK)(y, np.ones(80))
    restored = jax.tree.map(lambda field: field[None], target.warps).invert(outcomes.warped)
    assert_allclose(target.centre + target.scale * restored, np.tile(y[:, None], restored.shape[1]), atol=1e-8)
    values, counts = np.unique(y, return_counts=True)
    assert_allclose(target.centre + target.scale * target.knots.values[: len(values)], values, atol=1e-8)
    assert_allclose(target.knots.share[: len(values)], counts / 80, rtol=1e-6)
