"""Writes copies of the shipped model, each with one part switched off, for `tfmjax evaluate` to score.

    python -m experiments.ablations FOLDER

Nothing is trained again, so a score shows how much the model relies on a part, and not how well it could do without.
"""

import dataclasses
from collections.abc import Iterator, Sequence
from pathlib import Path

import jax
import numpy as np
from flax import nnx

from tfmjax import checkpoint
from tfmjax.cli import command
from tfmjax.model import Model, ModelConfig

# The last layers of each part. With their weights at zero, it changes nothing.
OUTPUTS = {
    "no_learned_update": ("steering/column_step", "steering/basis_step/down", "steering/table_step"),
    "no_deep_kernel": ("guide/shape/down",),
    "no_noise_network": ("guide/amendments/down",),
    "no_attention": ("blocks/merge", "last_block/merge"),
}


def ablations(config: ModelConfig, params: checkpoint.Params) -> Iterator[tuple[str, Model]]:
    yield "untrained", Model(config, rngs=nnx.Rngs(0))
    yield "three_updates", checkpoint.build_model(dataclasses.replace(config, sampled_rounds=3), params)
    for name, layers in OUTPUTS.items():

        def silenced(path: tuple, weights: np.ndarray, layers: tuple[str, ...] = layers) -> np.ndarray:
            return 0 * weights if jax.tree_util.keystr(path[:-1], simple=True, separator="/") in layers else weights

        yield name, checkpoint.build_model(config, jax.tree.map_with_path(silenced, params))


def main(argv: Sequence[str]) -> None:
    if len(argv) != 2 or argv[1].startswith("-"):
        raise SystemExit(__doc__)
    for name, model in ablations(*checkpoint.read_checkpoint(None)):
        checkpoint.save_model(Path(argv[1], name), model, overwrite=True)


if __name__ == "__main__":
    command.run(main)
