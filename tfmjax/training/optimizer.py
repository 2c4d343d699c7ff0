"""Optimisers, as directions: the step applies the learning rate and the weight decay, which are run-time values."""

from typing import Any

import jax
import optax


def direction(name: str) -> optax.GradientTransformation:
    """Muon or Adam at a learning rate of 1. Muon is scaled to Adam's typical update, so one rate suits both."""
    if name == "adamw":
        return optax.adam(1.0, b2=_ADAM_B2)
    if name == "muon":
        return optax.contrib.muon(
            1.0, consistent_rms=0.2, adam_b2=_ADAM_B2, muon_weight_dimension_numbers=_matrix_axes
        )
    raise ValueError(f"optimizer must be muon or adamw, not {name!r}.")


def matrices(params: Any) -> Any:
    """True at each weight matrix. Rank cannot tell: the biases of stacked layers have two axes too."""
    return jax.tree.map_with_path(lambda path, leaf: path[-1].key == "kernel" and leaf.ndim >= 2, params)


# Runs of a few hundred steps are common, and Adam's usual 0.999 would remember their first gradients throughout.
_ADAM_B2 = 0.99


def _matrix_axes(params: Any) -> Any:
    # optax also calls this on trees from which it has masked leaves, and needs the same structure back each time.
    axes = optax.contrib.MuonDimensionNumbers(reduction_axis=-2, output_axis=-1)
    return jax.tree.map(lambda is_matrix: axes if is_matrix else None, matrices(params))
