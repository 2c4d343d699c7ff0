"""Random numbers for a whole stage of the prior, cut from one call to the generator.

Each call to `jax.random` adds hundreds of operations to the compiled graph, and the prior makes hundreds of draws.
"""

import math
from collections.abc import Callable, Mapping
from typing import Any, TypeVar

import jax
import jax.numpy as jnp
from jax.typing import ArrayLike
from jaxtyping import Array, PRNGKeyArray

Result = TypeVar("Result")
Size = tuple[int, ...]


class RandomPool:
    """Hands out successive slices of uniform and normal numbers. Given none, it only counts what is asked."""

    def __init__(self, numbers: Mapping[str, Array] | None = None) -> None:
        self._numbers = numbers
        self.used = {"uniform": 0, "normal": 0}

    def _take(self, kind: str, size: Size) -> Array:
        start = self.used[kind]
        self.used[kind] += math.prod(size)
        if self._numbers is None:
            return jnp.zeros(size)
        return jax.lax.slice(self._numbers[kind], (start,), (self.used[kind],)).reshape(size)

    def normal(self, size: Size = ()) -> Array:
        return self._take("normal", size)

    def uniform(self, low: Array | float = 0.0, high: Array | float = 1.0, size: Size = ()) -> Array:
        return low + (high - low) * self._take("uniform", size)

    def log_uniform(self, low: Array | float, high: Array | float, size: Size = ()) -> Array:
        return low * (high / low) ** self._take("uniform", size)

    def chance(self, probability: ArrayLike, size: Size = ()) -> Array:
        return self._take("uniform", size) < probability

    def index(self, count: ArrayLike, size: Size = ()) -> Array:
        """Whole numbers from 0 up to, and without, `count`."""
        return (self._take("uniform", size) * count).astype(jnp.int32)

    def weighted_index(self, weights: Array, size: Size = ()) -> Array:
        """Positions in `weights`, drawn in proportion to them."""
        edges = jnp.cumsum(weights)
        return jnp.searchsorted(edges[:-1], self._take("uniform", size) * edges[-1], method="compare_all")

    def one_of(self, weights: Mapping[str, ArrayLike], size: Size = ()) -> dict[str, Array]:
        """A flag for each name, of which exactly one is set."""
        point = self._take("uniform", size) * sum(weights.values())
        flags, low = {}, jnp.zeros(())
        for name, weight in weights.items():
            flags[name] = (low <= point) & (point < low + weight)
            low = low + weight
        return flags

    def select(self, *options: tuple[ArrayLike, ArrayLike], size: Size = ()) -> Array:
        """The value of one of the `(weight, value)` options."""
        point = self._take("uniform", size) * sum(weight for weight, _ in options)
        low, chosen = options[0]
        for weight, value in options[1:]:
            chosen = jnp.where(point >= low, value, chosen)
            low = low + weight
        return jnp.asarray(chosen)


def run_with_pool(key: PRNGKeyArray, stage: Callable[..., Result], *arguments: Any) -> Result:
    """Run `stage(pool, *arguments)`, after a dry trace has counted the numbers it needs."""
    counter = RandomPool()
    jax.eval_shape(lambda: stage(counter, *arguments))
    uniforms = counter.used["uniform"]
    drawn = jax.random.uniform(key, (uniforms + counter.used["normal"],), minval=1e-6, maxval=1 - 1e-6)
    numbers = {"uniform": drawn[:uniforms], "normal": math.sqrt(2) * jax.lax.erf_inv(2 * drawn[uniforms:] - 1)}
    # Without the barrier XLA may copy the generator into every kernel that reads a slice.
    return stage(RandomPool(jax.lax.optimization_barrier(numbers)), *arguments)
