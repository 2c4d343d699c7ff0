"""The path that users run: shipped weights, float32 where the noise allows, and every quantile."""

import dataclasses
import json
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose

from tfmjax.checkpoint import load_model
from tfmjax.inference import TrainingRows, hyperparameters
from tfmjax.inference.exact import fit_expert
from tfmjax.scores import crps

PINNED = Path(__file__).with_name("pinned_quantiles.json")
RANDOM = np.random.default_rng(0)
X, NOISE = RANDOM.normal(size=(260, 4)), RANDOM.normal(size=260)
TARGETS = {
    "noisy": np.sin(X[:, 0]) + X[:, 1] + 0.3 * NOISE,
    "skewed": np.exp(np.sin(X[:, 0]) + X[:, 1] + 0.3 * NOISE),
    "censored": np.maximum(X[:, 0] + NOISE, 0),
}


@pytest.fixture(scope="module")
def model():
    return load_model()


def table(y):
    return TrainingRows(X[:200], np.zeros(4, bool), y[:200], np.ones(200))


def quantiles(model, rows, queries=X[200:], member=0):
    return fit_expert(model, rows, member).quantiles(queries)[0]


def assert_within(share, found, wanted):
    """Every quantile, the outermost included, in shares of its row's 90% interval."""
    assert (np.abs(found - wanted) / (wanted[:, [949]] - wanted[:, [49]])).max() < share


@pytest.mark.parametrize("name", TARGETS)
def test_the_shipped_weights_give_the_pinned_quantiles(model, name):
    found, wanted = quantiles(model, table(TARGETS[name]))[:6, [0, 49, 499, 949, 998]], json.loads(PINNED.read_text())
    assert_allclose(found, wanted[name], rtol=2e-3, atol=2e-3)


@pytest.mark.parametrize(("noise", "dtype", "error"), [(0.3, np.float32, 0.15), (0, np.float64, 1e-4)])
def test_only_a_nearly_noiseless_table_is_solved_in_float64(model, noise, dtype, error):
    mean = X @ [1, -2, 0.5, 0]
    expert = fit_expert(model, table(mean + noise * NOISE))
    assert expert.cache.gp.regression.posterior.coefficients.dtype == dtype
    assert np.abs(expert.quantiles(X[200:])[0][:, 499] - mean[200:]).mean() < error


@pytest.mark.parametrize("member", [0, 1])
@pytest.mark.parametrize("name", ["noisy", "skewed"])
def test_the_order_of_rows_columns_and_queries_does_not_matter(model, name, member):
    rows, order = table(TARGETS[name]), [2, 0, 3, 1]
    moved = dataclasses.replace(rows, x=rows.x[:, order]).take(np.random.default_rng(1).permutation(200))
    assert_within(0.01, quantiles(model, moved, X[:199:-1, order], member)[::-1], quantiles(model, rows, member=member))


@pytest.mark.parametrize("name", ["noisy", "skewed"])
def test_float32_agrees_with_float64(model, name, monkeypatch):
    y = TARGETS[name]
    single = quantiles(model, table(y))
    monkeypatch.setattr(hyperparameters, "_LEAST_HEADROOM", np.inf)
    double = quantiles(model, table(y))
    assert not np.array_equal(single, double)
    assert_within(0.25, single, double)
    assert crps(single, y[200:]).mean() == pytest.approx(crps(double, y[200:]).mean(), rel=0.01)


def test_the_mirrored_member_is_the_first_on_the_mirrored_table(model):
    rows = table(TARGETS["skewed"])
    mirrored = fit_expert(model, rows, member=1)
    signs = np.sign(mirrored.scaling.units.scale)
    by_hand = quantiles(model, dataclasses.replace(rows, x=signs * rows.x, y=-rows.y), signs * X[200:])
    found = mirrored.quantiles(X[200:])[0]
    assert_within(0.01, found, -by_hand[:, ::-1])
    assert np.abs(found - quantiles(model, rows)).max() > 0.01


def test_a_loose_member_finds_what_nearly_collinear_columns_hide(model):
    x = X[:, :1] + 0.02 * X[:, 1:]
    rows = TrainingRows(
        x[:200], np.zeros(3, bool), np.sin(2 * (X[:, 1] - X[:, 2]))[:200] + 0.1 * NOISE[:200], np.ones(200)
    )
    plain, loose = (fit_expert(model, rows, 1, kernel_updates=count).typical_error for count in (0, 10))
    assert loose < 0.7 * plain
