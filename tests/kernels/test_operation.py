"""One suite for every back end. The compiled kernels join it on a machine that has their device."""

import functools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal

from tfmjax_kernels import BACKENDS, operation, weighted_pinball, weighted_pinball_numpy

COMPILED = ("gpu", "tpu")
every_backend = pytest.mark.parametrize(
    "backend", [name for name in BACKENDS if name not in COMPILED or name == jax.default_backend()]
)


@pytest.fixture(autouse=True)
def strict_ranks():
    with jax.numpy_rank_promotion("raise"):
        yield


def problem(rows, scores=2, count=999, seed=0):
    """Quantiles, y, weights and a cotangent."""
    rng = np.random.default_rng(seed)
    arrays = rng.normal(size=(rows, count)), rng.normal(size=rows), rng.random((scores, count)) / count
    return [array.astype(np.float32) for array in (*arrays, rng.normal(size=(rows, scores)))]


def expected(*arrays):
    """The loss and its three gradients, by hand in float64."""
    quantiles, y, weights, cotangent = (np.asarray(array, float) for array in arrays)
    levels = np.linspace(0, 1, quantiles.shape[1] + 2)[1:-1]
    error = y[:, None] - quantiles
    loss = np.abs(error) * np.where(error > 0, levels, 1 - levels)
    by_error = (cotangent @ weights) * (levels - np.heaviside(-error, 0.5))
    return loss @ weights.T, -by_error, by_error.sum(axis=1), cotangent.T @ loss


@functools.partial(jax.jit, static_argnums=0)
def computed(backend, quantiles, y, weights, cotangent):
    loss, pull_back = jax.vjp(functools.partial(weighted_pinball, backend=backend), quantiles, y, weights)
    return loss, *pull_back(cotangent)


def assert_all_close(actual, desired, tolerance=1e-5):
    for ours, theirs in zip(actual, desired, strict=True):
        assert_allclose(np.asarray(ours, float), theirs, rtol=0, atol=tolerance * np.abs(theirs).max() + 1e-30)


@every_backend
@pytest.mark.parametrize(
    ("rows", "scores", "count"), [(1, 1, 999), (261, 1, 999), (7, 2, 999), (8, 3, 256), (9, 1, 1100)]
)
def test_loss_and_gradients_match_float64_whether_or_not_rows_fill_a_block(backend, rows, scores, count):
    arrays = problem(rows, scores, count)
    assert_all_close(computed(backend, *arrays), expected(*arrays))


@every_backend
@settings(derandomize=True, deadline=None, max_examples=15, database=None)
@given(seed=st.integers(0, 2**32), power=st.integers(-30, 40))
def test_ties_take_the_mean_slope_at_any_scale(backend, seed, power):
    quantiles, y, weights, cotangent = problem(7, seed=seed)
    quantiles[0] = y[0]
    arrays = np.round(quantiles) * 2.0**power, np.round(y) * 2.0**power, weights, cotangent
    assert_all_close(computed(backend, *arrays), expected(*arrays))


@every_backend
def test_a_masked_row_has_a_nan_loss_and_no_gradient(backend):
    quantiles, y, weights, cotangent = problem(7)
    y[[2, 6]], quantiles[6] = np.nan, np.nan
    masked = np.isnan(y)
    actual = [np.asarray(array) for array in computed(backend, quantiles, y, weights, cotangent)[:3]]
    desired = expected(quantiles[~masked], y[~masked], weights, cotangent[~masked])[:3]
    assert_all_close([array[~masked] for array in actual], desired)
    for array, value in zip(actual, (np.nan, 0, 0), strict=True):
        assert_array_equal(array[masked], value)


@every_backend
@pytest.mark.parametrize("scores", [1, 2])
def test_a_non_finite_value_spoils_its_own_row_alone(backend, scores):
    quantiles, y, weights, _ = problem(7, scores)
    quantiles[1, 500], y[2], y[3] = np.nan, np.inf, -np.inf
    loss = np.asarray(weighted_pinball(quantiles, y, weights, backend=backend))
    assert np.isfinite(loss).any(axis=1).tolist() == [True, False, False, False, True, True, True]


@every_backend
def test_bfloat16_quantiles_are_summed_in_float32(backend):
    quantiles, *rest = problem(7, scores=1)
    arrays = [quantiles.astype(jnp.bfloat16), *rest]
    (loss, gradient, *_), desired = computed(backend, *arrays), expected(*arrays)
    assert (loss.dtype, gradient.dtype) == (jnp.float32, jnp.bfloat16)
    assert_all_close([loss], desired[:1])
    assert_all_close([gradient], desired[1:2], tolerance=2**-8)


@every_backend
def test_vmap_and_grad_stay_in_float32_when_x64_is_on(backend):
    quantiles, y, weights, _ = problem(6, scores=1)
    with jax.enable_x64(True):
        total = jax.value_and_grad(lambda q, y: weighted_pinball(q, y, weights.astype(float), backend=backend).sum())
        loss, gradient = jax.jit(jax.vmap(total))(quantiles.reshape(2, 3, 999), y.reshape(2, 3))
    desired = expected(quantiles, y, weights, np.ones((6, 1)))
    assert loss.dtype == gradient.dtype == jnp.float32
    assert_all_close([loss, gradient], [desired[0].reshape(2, 3).sum(axis=1), desired[1].reshape(2, 3, 999)])


@every_backend
def test_numpy_float64_keeps_its_digits_beside_a_large_offset(backend):
    quantiles, y, weights, cotangent = (array.astype(float) for array in problem(5, scores=1))
    loss = weighted_pinball_numpy(quantiles + 1e9, y + 1e9, weights, backend=backend)
    assert_allclose(loss, expected(quantiles, y, weights, cotangent)[0], rtol=1e-5)


@every_backend
def test_no_rows_give_no_losses(backend):
    assert weighted_pinball(*problem(0)[:3], backend=backend).shape == (0, 2)


@pytest.mark.parametrize("skipped", range(8))
def test_numpy_rows_are_each_scored_wherever_they_lie_in_memory(skipped):
    quantiles, y, weights, cotangent = (array.astype(float) for array in problem(773, scores=1))
    arrays = quantiles[skipped:], y[skipped:], weights
    assert_allclose(weighted_pinball_numpy(*arrays), expected(*arrays, cotangent[skipped:])[0], rtol=1e-12)


def test_a_negative_weight_gives_nan_rather_than_a_wrong_number():
    quantiles, y, weights, _ = problem(7, scores=1)
    weights[0, 3] = -1
    assert np.isnan(weighted_pinball(quantiles, y, weights)).all()


def test_the_default_backend_stores_no_array_the_size_of_the_quantiles():
    quantiles, y, weights, cotangent = problem(600, scores=1)
    compiled = jax.jit(lambda *arrays: computed(None, *arrays)[:2]).lower(quantiles, y, weights, cotangent).compile()
    assert compiled.memory_analysis().temp_size_in_bytes < quantiles.nbytes / 4


@pytest.mark.parametrize("dtype", [jnp.float32, jnp.bfloat16])
@pytest.mark.parametrize(
    ("backend", "platform", "target", "calls"),
    [("gpu", "cuda", "mosaic_gpu_v2", 2), ("tpu", "tpu", "tpu_custom_call", 1)],
)
def test_the_kernels_lower_for_their_platforms(backend, platform, target, calls, dtype):
    quantiles, *rest = problem(261)
    export = functools.partial(
        jax.export.export, platforms=[platform], disabled_checks=[jax.export.DisabledSafetyCheck.custom_call(target)]
    )
    with jax.enable_x64(True):
        value = export(weighted_pinball)(quantiles.astype(dtype), *rest[:2], backend=backend)
        gradient = export(computed)(backend, quantiles.astype(dtype), *rest)
    assert value.mlir_module().count(f"@{target}") == 1
    assert gradient.mlir_module().count(f"@{target}") == calls


@pytest.mark.parametrize(
    ("platform", "shape", "dtype", "uses_kernel"),
    [
        ("cuda", (50_001, 999), jnp.float32, True),
        ("cpu", (50_001, 999), jnp.float32, False),
        ("cuda", (601, 999), jnp.float32, False),
        ("cuda", (50_001, 99), jnp.float32, False),
        ("cuda", (2_200_001, 999), jnp.float32, False),
        ("cuda", (50_001, 999), jnp.float16, False),
    ],
)
def test_the_default_takes_the_kernel_only_for_large_calls_it_can_do(monkeypatch, platform, shape, dtype, uses_kernel):
    monkeypatch.setattr(operation, "_has_hopper", lambda: True)
    gradient = jax.jit(jax.grad(lambda q, y: weighted_pinball(q, y, np.ones(shape[1])).sum()))
    traced = gradient.trace(jax.ShapeDtypeStruct(shape, dtype), jax.ShapeDtypeStruct(shape[:1], dtype))
    assert ("@mosaic_gpu" in traced.lower(lowering_platforms=(platform,)).as_text()) == uses_kernel


@pytest.mark.parametrize("backend", COMPILED)
def test_a_kernel_without_its_device_raises_rather_than_falling_back(backend):
    with jax.default_device(jax.devices("cpu")[0]), pytest.raises(ValueError, match="CPU backend"):
        weighted_pinball(*problem(2)[:3], backend=backend)


def test_what_a_backend_cannot_do_is_refused():
    quantiles, y, weights, _ = problem(2)
    with pytest.raises(ValueError, match="Unknown backend 'triton'"):
        weighted_pinball(quantiles, y, weights, backend="triton")
    with pytest.raises(ValueError, match="128 to 2048 levels, got 99"):
        weighted_pinball(quantiles[:, :99], y, weights[:, :99], backend="gpu_interpret")
    with jax.enable_x64(True), pytest.raises(TypeError, match="got float64"):
        weighted_pinball(quantiles.astype(float), y, weights, backend="tpu_interpret")
    huge = jax.ShapeDtypeStruct((2_200_000, 999), jnp.float32), jax.ShapeDtypeStruct((2_200_000,), jnp.float32)
    with pytest.raises(ValueError, match="at most 2149633 rows"):
        jax.eval_shape(jax.grad(lambda q, y: weighted_pinball(q, y, weights, backend="gpu").sum()), *huge)
