"""The weights as one vector.

The model has about a hundred arrays. Trained one by one, they cost hundreds of kernels to compile and launch, and as
many buffers for the host to pass, at every step.
"""

import math
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from tfmjax.checkpoint import Params

Vector = Float[Array, " weights"]


class Layout:
    """Where each array lies in the vector. The weight matrices come first.

    Attributes:
        matrices: The shape of each leaf named `kernel`, as [..., in, out]. Rank could not tell them from the rest,
            since the biases of stacked layers have two axes too.
        matrix_weights: How much of the vector they take.
        size: The vector's length.
    """

    def __init__(self, params: Params) -> None:
        leaves, self._tree = jax.tree.flatten_with_path(params)
        is_matrix = [path[-1].key == "kernel" and leaf.ndim >= 2 for path, leaf in leaves]
        self._order = sorted(range(len(leaves)), key=lambda index: not is_matrix[index])
        self._shapes: list[tuple[int, ...]] = [leaves[index][1].shape for index in self._order]
        self.matrices = self._shapes[: sum(is_matrix)]
        self.matrix_weights = sum(map(math.prod, self.matrices))
        self.size = sum(map(math.prod, self._shapes))

    def flatten(self, params: Params) -> Any:
        """In NumPy, so that no device compiles anything for it."""
        leaves = jax.tree.leaves(params)
        return np.concatenate([np.ravel(leaves[index]) for index in self._order])

    def unflatten(self, vector: Any) -> Params:
        placed = dict(zip(self._order, cut(vector, self._shapes), strict=True))
        return jax.tree.unflatten(self._tree, [placed[index] for index in range(len(placed))])


def cut(vector: Any, shapes: list[tuple[int, ...]]) -> list[Any]:
    """Consecutive pieces of `vector`, one of each shape. A NumPy vector gives NumPy pieces."""
    library = np if isinstance(vector, np.ndarray) else jnp
    ends = np.cumsum([math.prod(shape) for shape in shapes])
    return [piece.reshape(shape) for piece, shape in zip(library.split(vector, ends[:-1]), shapes, strict=True)]
