import jax
import numpy as np

from experiments.ablations import OUTPUTS, ablations
from tfmjax import checkpoint


def test_each_ablation_silences_the_kernel_and_bias_of_its_layers_and_nothing_else(tiny_checkpoint):
    config, params = checkpoint.read_checkpoint(tiny_checkpoint)
    models = dict(ablations(config, jax.tree.map(np.ones_like, params)))
    for name, layers in OUTPUTS.items():
        means = [float(np.mean(leaf)) for leaf in jax.tree.leaves(checkpoint.params_of(models[name]))]
        assert set(means) == {0, 1} and means.count(0) == 2 * len(layers)
    assert models["three_updates"].config.sampled_rounds == 3
