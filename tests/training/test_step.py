import functools

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest

from tfmjax.training import migration, step
from tfmjax.training.devices import AXIS
from tfmjax.training.layout import Layout

SHAPES = {
    "stacked": {"kernel": (2, 8, 4), "bias": (2, 4)},
    "wide": {"kernel": (3, 9), "bias": (9,)},
    "large": {"kernel": (40, 33), "scale": ()},
    "larger": {"kernel": (2, 34, 70)},
    "twice_stacked": {"kernel": (2, 2, 5, 5)},
}


def tree(seed):
    rng = np.random.default_rng(seed)
    return {
        layer: {name: np.asarray(rng.normal(size=shape), np.float32) for name, shape in leaves.items()}
        for layer, leaves in SHAPES.items()
    }


LAYOUT = Layout(tree(0))
RATES = step.Rates(learning_rate=0.1, weight_decay=0.0, l2_penalty=0.0, clip_norm=1e9, average_weight=1.0)


def vector(seed):
    return LAYOUT.flatten(tree(seed))


def start(name):
    return step.initial_state(name, LAYOUT, vector(0))


@functools.partial(jax.jit, static_argnames=("name", "devices"))
def update(name, state, gradient, rates=RATES, loss=6.0, devices=1):
    """`vmap` stands in for the devices. The last one's result is returned."""
    sums = step.Sums(jnp.float32(loss), gradient, jnp.float32(3))
    each = jax.vmap(lambda: step.update(name, LAYOUT, state, sums, rates), axis_name=AXIS, axis_size=devices)()
    return jax.tree.map(lambda field: field[-1], each)


def test_the_vector_holds_each_weight_once_and_gives_the_tree_back():
    assert LAYOUT.size == len(vector(0)) == 72 + 36 + 1321 + 4760 + 100
    jax.tree.map(np.testing.assert_array_equal, LAYOUT.unflatten(vector(0)), tree(0))
    jax.tree.map(np.testing.assert_array_equal, jax.jit(LAYOUT.unflatten)(vector(0)), tree(0))


@pytest.mark.parametrize("clip_norm", [0.5, 1e9])
def test_an_update_is_the_penalised_clipped_decayed_and_averaged_step(clip_norm):
    old, average, initial, gradient = map(vector, range(4))
    rates = RATES._replace(weight_decay=0.2, l2_penalty=0.7, clip_norm=clip_norm, average_weight=0.25)
    new, metrics = update("adamw", start("adamw")._replace(average=average, initial=initial), gradient, rates)

    total = gradient / 3 + 0.7 * (old - initial)
    norm = np.sqrt(np.sum(total**2))
    clipped = total * min(1, clip_norm / norm)
    kernels = np.isin(old, np.concatenate([layer["kernel"].ravel() for layer in tree(0).values()]))
    expected = old - 0.1 * (clipped / (np.abs(clipped) + 1e-8) + 0.2 * kernels * old)  # Adam's first step
    np.testing.assert_allclose(metrics, [2.0, norm], rtol=1e-5)
    np.testing.assert_allclose(new.optimizer["direction"].mu, 0.1 * clipped, atol=1e-6)
    np.testing.assert_allclose(new.weights, expected, atol=1e-4)
    np.testing.assert_allclose(new.average, 0.25 * expected + 0.75 * average, atol=1e-4)


@pytest.mark.parametrize(("entry", "loss"), [(np.nan, 1.0), (np.inf, 1.0), (1e30, 1.0), (0.0, np.nan)])
def test_a_non_finite_step_leaves_the_whole_state_as_it_was(entry, loss):
    state, _ = update("muon", start("muon"), vector(1))
    gradient = vector(2)
    gradient[-1] = entry
    new, metrics = update("muon", state, gradient, loss=loss)
    assert not np.isfinite(metrics).all()
    jax.tree.map(np.testing.assert_array_equal, new, state)


def orthogonalised(matrices):
    """Five Newton-Schulz steps act on the singular values alone."""
    left, values, right = np.linalg.svd(matrices.astype(float), full_matrices=False)
    values /= np.linalg.norm(values, axis=-1, keepdims=True)
    for _ in range(5):
        values = 3.4445 * values - 4.7750 * values**3 + 2.0315 * values**5
    return left * values[..., None, :] @ right


@pytest.mark.parametrize("devices", [1, 3])
def test_muon_moves_each_matrix_by_its_orthogonalised_momentum_and_the_rest_as_adam_does(devices):
    state, params, momentum = start("muon"), tree(0), jax.tree.map(np.zeros_like, tree(0))
    adam = optax.adam(0.1, b2=0.99)
    rest, adam_state = vector(0), adam.init(vector(0))
    for seed in (1, 2, 3):
        state, _ = update("muon", state, 3 * vector(seed), devices=devices)
        updates, adam_state = adam.update(vector(seed), adam_state)
        rest = rest + updates
        for layer, leaves in tree(seed).items():
            momentum[layer]["kernel"] = 0.95 * momentum[layer]["kernel"] + leaves["kernel"]
            direction = orthogonalised(leaves["kernel"] + 0.95 * momentum[layer]["kernel"])
            params[layer]["kernel"] -= 0.1 * 0.2 * np.sqrt(max(direction.shape[-2:])) * direction
    expected = np.where(np.arange(LAYOUT.size) < LAYOUT.matrix_weights, LAYOUT.flatten(params), rest)
    np.testing.assert_allclose(state.weights, expected, atol=1e-4)


def test_the_momentum_of_format_1_is_taken_out_of_its_stacks():
    kernels = {layer: leaves["kernel"] for layer, leaves in tree(1).items()}
    large, small = np.zeros((3, 34, 70), np.float32), np.zeros((7, 5, 9), np.float32)
    large[0, :33, :40], large[1:] = kernels["large"].T, kernels["larger"]
    small[:2, :4, :8], small[6, :3] = kernels["stacked"].mT, kernels["wide"]
    small[2:6, :, :5] = kernels["twice_stacked"].reshape(4, 5, 5)
    adam = {"count": 7, "mu": np.ones(3), "nu": np.ones(3)}
    migrated = migration.from_format_1({"muon": {"mu": [large, small]}, "adam": adam}, LAYOUT)
    np.testing.assert_allclose(migrated["momentum"].trace, 20 * vector(1)[: LAYOUT.matrix_weights], rtol=1e-6)
    assert migrated["adam"] == migration.from_format_1(adam, LAYOUT) == optax.ScaleByAdamState(**adam)
