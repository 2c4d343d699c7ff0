"""The networks' building blocks. `stack` gives a layer leading axes, for `lax.scan` to run over."""

import jax
import jax.numpy as jnp
from flax import nnx
from jaxtyping import Array

from tfmjax.model.arrays import single

HEADS = 4


class Dense(nnx.Module):
    def __init__(self, inputs: int, outputs: int, rngs: nnx.Rngs, *, gain: float = 1.0, stack: tuple[int, ...] = ()):
        self.kernel = nnx.Param(gain / inputs**0.5 * rngs.normal((*stack, inputs, outputs), jnp.float32))
        self.bias = nnx.Param(jnp.zeros((*stack, outputs), jnp.float32))

    def __call__(self, x: Array) -> Array:
        return single(x) @ self.kernel[...] + jnp.expand_dims(self.bias[...], range(x.ndim - 1))


class MLP(nnx.Module):
    def __init__(
        self, inputs: int, hidden: int, outputs: int, rngs: nnx.Rngs, *, gain: float = 1.0, stack: tuple[int, ...] = ()
    ):
        self.up = Dense(inputs, hidden, rngs, stack=stack)
        self.down = Dense(hidden, outputs, rngs, gain=gain, stack=stack)

    def __call__(self, x: Array) -> Array:
        return self.down(jax.nn.gelu(self.up(x)))


def rms_norm(x: Array) -> Array:
    return x * jax.lax.rsqrt(jnp.mean(x * x, axis=-1, keepdims=True) + 1e-5)
