import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest

from tfmjax.training import optimizer, step
from tfmjax.training.layout import Layout

SHAPES = {
    "stacked": {"kernel": (2, 8, 4), "bias": (2, 4)},
    "wide": {"kernel": (3, 9), "bias": (9,)},
    "large": {"kernel": (40, 33), "scale": ()},
    "twice_stacked": {"kernel": (2, 2, 5, 5)},
}


def tree(seed):
    rng = np.random.default_rng(seed)
    return {
        layer: {name: np.asarray(rng.normal(size=shape), np.float32) for name, shape in leaves.items()}
        for layer, leaves in SHAPES.items()
    }


LAYOUT = Layout(tree(0))
MUON = optimizer.direction("muon", LAYOUT)
RATES = step.Rates(learning_rate=0.1, weight_decay=0.0, l2_penalty=0.0, clip_norm=1e9, average_weight=1.0)
compiled_update = jax.jit(step.update, static_argnums=(0, 1))


def vector(seed):
    return LAYOUT.flatten(tree(seed))


def start(direction):
    return jax.jit(step.start, static_argnums=0)(direction, vector(0))


def update(direction, state, slopes, rates=RATES, loss=6.0):
    return compiled_update(direction, LAYOUT, state, step.Gradient(jnp.float32(loss), slopes, jnp.float32(3)), rates)


def test_the_vector_holds_each_weight_once_and_gives_the_tree_back():
    assert LAYOUT.size == len(np.unique(vector(0))) == 72 + 36 + 1321 + 100
    jax.tree.map(np.testing.assert_array_equal, LAYOUT.unflatten(vector(0)), tree(0))
    jax.tree.map(np.testing.assert_array_equal, jax.jit(LAYOUT.unflatten)(vector(0)), tree(0))


@pytest.mark.parametrize("clip_norm", [0.5, 1e9])
def test_an_update_is_the_penalised_clipped_decayed_and_averaged_step(clip_norm):
    old, average, initial, slopes = map(vector, range(4))
    rates = RATES._replace(weight_decay=0.2, l2_penalty=0.7, clip_norm=clip_norm, average_weight=0.25)
    new, metrics = update(optax.identity(), step.State(old, average, initial, ()), slopes, rates)

    total = slopes / 3 + 0.7 * (old - initial)
    norm = np.sqrt(np.sum(total**2))
    kernels = np.isin(old, np.concatenate([layer["kernel"].ravel() for layer in tree(0).values()]))
    expected = old - 0.1 * (total * min(1, clip_norm / norm) + 0.2 * kernels * old)
    np.testing.assert_allclose(metrics, [2.0, norm], rtol=1e-5)
    np.testing.assert_allclose(new.weights, expected, atol=1e-6)
    np.testing.assert_allclose(new.average, 0.25 * expected + 0.75 * average, atol=1e-6)


@pytest.mark.parametrize(("slope", "loss"), [(np.nan, 1.0), (np.inf, 1.0), (1e30, 1.0), (0.0, np.nan)])
def test_a_non_finite_step_leaves_the_whole_state_as_it_was(slope, loss):
    state, _ = update(MUON, start(MUON), vector(1))
    slopes = vector(2)
    slopes[-1] = slope
    new, metrics = update(MUON, state, slopes, loss=loss)
    assert not np.isfinite(metrics).all()
    jax.tree.map(np.testing.assert_array_equal, new, state)


def matrix_axes(params):
    axes = optax.contrib.MuonDimensionNumbers(-2, -1)
    return jax.tree.map_with_path(lambda path, _: axes if path[-1].key == "kernel" else None, params)


@pytest.mark.parametrize("name", ["muon", "adamw"])
def test_the_vector_and_its_padded_stacks_move_as_optax_moves_the_tree(name):
    adam = optax.adam(0.1, b2=0.99)
    muon = optax.contrib.muon(0.1, consistent_rms=0.2, muon_weight_dimension_numbers=matrix_axes)
    labels = jax.tree.map_with_path(lambda path, _: name == "muon" and path[-1].key == "kernel", tree(0))
    reference = optax.partition({True: muon, False: adam}, labels)

    @jax.jit
    def reference_update(params, state, slopes):
        moves, state = reference.update(slopes, state, params)
        return optax.apply_updates(params, moves), state

    direction = MUON if name == "muon" else optimizer.direction(name, LAYOUT)
    state, params, reference_state = start(direction), tree(0), jax.jit(reference.init)(tree(0))
    for seed in (1, 2, 3):
        state, _ = update(direction, state, 3 * vector(seed))
        params, reference_state = reference_update(params, reference_state, tree(seed))
    np.testing.assert_allclose(state.weights, LAYOUT.flatten(params), atol=1e-4)
