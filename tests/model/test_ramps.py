import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose

from tfmjax.model.backend import with_numpy
from tfmjax.model.ramps import sum_of_ramps
from tfmjax.scores import LEVELS


def plain_sum(start, steepness, height):
    return ((LEVELS[:, None] - start[:, None]) * steepness[:, None]).clip(0, 1) @ height


@pytest.mark.parametrize("seed", range(3))
def test_numpys_running_sums_are_the_plain_sum(seed):
    random = np.random.default_rng(seed)
    ramps = random.uniform(-0.2, 1.1, (4, 7)), np.exp(random.uniform(0, 8, (4, 7))), random.random(7)
    with with_numpy():
        assert_allclose(sum_of_ramps(*ramps), plain_sum(*ramps), atol=1e-9)


@pytest.mark.parametrize("seed", range(3))
def test_the_gradient_is_that_of_the_plain_sum(seed):
    random = np.random.default_rng(seed)
    start, steepness = random.uniform(-0.2, 1.1, (4, 7)), np.exp(random.uniform(0, 6, (4, 7)))
    height, cotangent = random.random(7), random.normal(size=(4, 999))
    with jax.enable_x64(True):
        found, wanted = (
            jax.jit(jax.grad(lambda a, b, f=f: (f(a, b, jnp.asarray(height)) * cotangent).sum(), (0, 1)))(
                start, steepness
            )
            for f in (sum_of_ramps, plain_sum)
        )
    assert_allclose(found, wanted, atol=1e-8)
