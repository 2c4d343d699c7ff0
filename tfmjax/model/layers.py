"""The networks' building blocks. `stack` gives a layer leading axes, for `lax.scan` to run over."""

import math

from flax import nnx
from jaxtyping import Array

from tfmjax.model.arrays import single
from tfmjax.model.backend import special, xp

HEADS = 4
_ROOT_2_OVER_PI = (2 / math.pi) ** 0.5


class Dense(nnx.Module):
    def __init__(self, inputs: int, outputs: int, rngs: nnx.Rngs, *, gain: float = 1.0, stack: tuple[int, ...] = ()):
        self.kernel = nnx.Param(gain / inputs**0.5 * rngs.normal((*stack, inputs, outputs), xp.float32))
        self.bias = nnx.Param(xp.zeros((*stack, outputs), xp.float32))

    def __call__(self, x: Array) -> Array:
        result = single(x).reshape(-1, x.shape[-1]) @ self.kernel[...]
        result += self.bias[...][None]
        return result.reshape(*x.shape[:-1], -1)


class MLP(nnx.Module):
    def __init__(
        self, inputs: int, hidden: int, outputs: int, rngs: nnx.Rngs, *, gain: float = 1.0, stack: tuple[int, ...] = ()
    ):
        self.up = Dense(inputs, hidden, rngs, stack=stack)
        self.down = Dense(hidden, outputs, rngs, gain=gain, stack=stack)

    def __call__(self, x: Array) -> Array:
        return self.down(gelu(self.up(x)))


def rms_norm(x: Array) -> Array:
    return x * (xp.vecdot(x, x)[..., None] / x.shape[-1] + 1e-5) ** -0.5


def gelu(x: Array) -> Array:
    """The tanh approximation (Hendrycks and Gimpel, 2016), in the fewest passes."""
    inner = x * x
    inner *= 0.044715 * _ROOT_2_OVER_PI
    inner += _ROOT_2_OVER_PI
    inner *= x
    result = xp.tanh(inner)
    result += 1
    result *= x
    result *= 0.5
    return result


def softmax(logits: Array) -> Array:
    return special.softmax(logits, axis=-1)
