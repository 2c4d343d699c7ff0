import os
import subprocess
import sys

# The device count is fixed when JAX starts, so this runs in a process of its own.
SCRIPT = """
import jax, numpy as np
from jax.sharding import AxisType, NamedSharding, PartitionSpec
from tfmjax_kernels import weighted_pinball

rng = np.random.default_rng(0)
quantiles, y, weights = (rng.random(shape, np.float32) for shape in [(4, 3, 200), (4, 3), (1, 200)])

def step(backend):
    return jax.jit(jax.value_and_grad(lambda q, y: weighted_pinball(q, y, weights, backend=backend).sum()))

loss, gradient = step("reference")(quantiles, y)
for backend, kind in [
    ("xla", AxisType.Auto),
    ("gpu_interpret", AxisType.Auto),
    ("tpu_interpret", AxisType.Auto),
    ("xla", AxisType.Explicit),
    ("tpu_interpret", AxisType.Explicit),
]:
    mesh = jax.make_mesh((4,), ("tables",), axis_types=(kind,))
    sharded = jax.device_put((quantiles, y), NamedSharding(mesh, PartitionSpec("tables")))
    with jax.set_mesh(mesh):
        compiled = step(backend).lower(*sharded).compile()
        results = compiled(*sharded)
    np.testing.assert_allclose(results[0], loss, rtol=1e-5)
    np.testing.assert_allclose(results[1], gradient, atol=1e-6)
    assert results[1].addressable_shards[0].data.shape == (1, 3, 200), backend
    assert "all-gather" not in compiled.as_text(), backend

with jax.set_mesh(jax.make_mesh((4,), ("tables",), axis_types=(AxisType.Auto,))):
    np.testing.assert_allclose(step("tpu_interpret")(quantiles[:3], y[:3])[1], gradient[:3], atol=1e-6)
"""


def test_four_devices_give_what_one_gives_and_each_keeps_its_own_rows():
    environment = os.environ | {"JAX_PLATFORMS": "cpu", "JAX_NUM_CPU_DEVICES": "4", "XLA_FLAGS": ""}
    run = subprocess.run([sys.executable, "-c", SCRIPT], env=environment, capture_output=True, text=True)
    assert run.returncode == 0, run.stderr
