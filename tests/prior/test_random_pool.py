import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import stats

from tfmjax.prior.curves import cosine, sine
from tfmjax.prior.random_pool import run_with_pool

SIZE = (5000,)


@pytest.fixture(scope="module")
def drawn():
    def stage(pool):
        flags = pool.one_of({"a": 1.0, "b": 0.0, "c": 3.0}, SIZE)
        return {
            "normal": pool.normal(SIZE),
            "uniform": pool.uniform(2, 5, SIZE),
            "log_uniform": pool.log_uniform(0.1, 10, SIZE),
            "second normal": pool.normal(SIZE),
            "select": pool.select((1, 0), (0, 1), (3, 2), size=SIZE),
            "weighted_index": pool.weighted_index(jnp.array([1.0, 0.0, 3.0, 0.0]), SIZE),
            "one_of": 1 * flags["a"] + 2 * flags["b"] + 3 * flags["c"] - 1,
        }

    return jax.device_get(jax.jit(lambda key: run_with_pool(key, stage))(jax.random.key(0)))


@pytest.mark.parametrize(
    ("name", "law"),
    [("normal", stats.norm()), ("uniform", stats.uniform(2, 3)), ("log_uniform", stats.loguniform(0.1, 10))],
)
def test_draws_follow_their_distribution(drawn, name, law):
    assert stats.kstest(drawn[name], law.cdf).pvalue > 0.001


@pytest.mark.parametrize("name", ["select", "weighted_index", "one_of"])
def test_choices_follow_their_weights_and_never_take_a_weight_of_zero(drawn, name):
    assert set(drawn[name]) == {0, 2}
    assert np.mean(drawn[name] == 2) == pytest.approx(0.75, abs=0.025)


def test_successive_draws_are_uncorrelated(drawn):
    np.testing.assert_allclose(np.corrcoef(list(drawn.values())), np.eye(len(drawn)), atol=0.06)


def test_polynomial_waves_match_numpy():
    angle = np.linspace(-30, 30, 1001, dtype=np.float32)
    np.testing.assert_allclose(sine(jnp.asarray(angle)), np.sin(angle), atol=1e-5)
    np.testing.assert_allclose(cosine(jnp.asarray(angle)), np.cos(angle), atol=1e-5)
