"""Rows added to a posterior, and paths drawn from it, against the textbook's formulas."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

from tfmjax.model.arrays import take
from tfmjax.model.backend import with_numpy
from tfmjax.model.gp import paths
from tfmjax.model.gp.kernel import DeepFeatures, Inputs, Kernel, locate
from tfmjax.model.gp.posterior import condition, extend, predict

RANDOM = np.random.default_rng(0)
X, Y = RANDOM.normal(size=(430, 2)), RANDOM.normal(size=(400, 1))
KERNEL = Kernel(
    np.array([[1, 0.2], [0.1, 0.3], [0.2, 0.1]]), np.zeros((3, 1)), np.array([1, 0.3]), np.array(0.0), np.array(0.1)
)


@pytest.fixture(autouse=True)
def on_numpy():
    with with_numpy():
        yield


def points(rows):
    deep = DeepFeatures(np.zeros((430, 3, 1)), np.ones((430, 2)))
    return take(locate(Inputs(X, np.zeros((430, 1))), KERNEL, deep), rows)


def textbook(rows):
    """The mean and covariance at the last 30 rows, given the first `rows`."""
    smooth, rough = (np.sqrt((X[:, None] - X) ** 2 @ weights) for weights in KERNEL.shared[:2])
    k = (1 + smooth + smooth**2 / 3) * np.exp(-smooth) + 0.3 * np.exp(-rough) + X * KERNEL.shared[2] @ X.T + 0.5
    gain = np.linalg.solve(k[:rows, :rows] + 0.1 * np.eye(rows), k[:rows, 400:]).T
    return gain @ Y[:rows], k[400:, 400:] - gain @ k[:rows, 400:] + 0.1 * np.eye(30)


def conditioned(rows):
    return condition(points(slice(rows)), KERNEL, Y[:rows], np.full(rows, 0.1), np.ones(rows, bool))[0]


def test_added_rows_give_the_posterior_on_all_rows():
    posterior = extend(conditioned(200), points(slice(200, 400)), Y[200:], np.full(200, 0.1), np.ones(200, bool))
    (mean, variance, _), (wanted, covariance) = predict(posterior, points(slice(400, None))), textbook(400)
    assert_allclose(mean, wanted, atol=2e-3)
    assert_allclose(variance, np.diag(covariance), atol=2e-3)


def test_loadings_give_the_posteriors_correlations():
    posterior, covariance, found = conditioned(12), textbook(12)[1], []
    for seed in range(10):
        draws = paths.Draws.of(posterior, np.random.default_rng(seed))
        loadings = paths.loadings(posterior, draws, paths.coefficients(posterior, draws), points(slice(400, None)))
        found.append(loadings @ loadings.T)
    wanted, apart = covariance / np.sqrt(np.outer(np.diag(covariance), np.diag(covariance))), ~np.eye(30, dtype=bool)
    assert wanted[apart].max() > 0.5
    assert_allclose(np.mean(found, axis=0)[apart], wanted[apart], atol=0.07)
