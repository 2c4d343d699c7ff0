"""Row attention. Context rows attend to each other and queries to them alone, biased by the solver's distances."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from flax import nnx
from jaxtyping import Array, Bool, Float, Int

from tfmjax.model.layers import HEADS, MLP, Dense, normalise, side_by_side, single

MOMENTS = 3
# Each head starts at its own mix of two biases: towards near rows, and towards rows with a like forecast.
_NEAR = (3.0, 0.8, 2.0, 0.15)
_ALIKE = (0.3, 3.0, 1.0, 8.0)
_CPU_BLOCK = 64


class Sources(NamedTuple):
    """The context, as every layer reads it."""

    valid: Bool[Array, " rows"]
    label: Int[Array, " rows"]
    score: Float[Array, " rows"]
    values: Float[Array, "rows values"]  # the error, its magnitude and the warped target; then any others
    size: Array


class Readers(NamedTuple):
    """The rows that attend."""

    far: Float[Array, "2 queries rows"]
    score: Float[Array, " queries"]
    centre: Float[Array, " queries"]
    hidden: Int[Array, " queries"]  # the label of the sources that each one may not see


def remoteness(distances: Float[Array, "2 queries rows"], valid: Array) -> Array:
    """Log distances, over each reader's mean: the bias falls off as a power, at whatever scale the rows lie."""
    typical = (distances @ single(valid))[..., None] / single(valid.sum())
    return jnp.log(distances / (typical + 1e-12) + 3e-4)


class RowBlock(nnx.Module):
    def __init__(self, width: int, rngs: nnx.Rngs, stack: tuple[int, ...] = ()):
        self.query = Dense(width, width, rngs, gain=0.5, stack=stack)
        self.key_value = Dense(width, 2 * width, rngs, stack=stack)
        self.reach = Dense(width, 2 * HEADS, rngs, gain=0.1, stack=stack)
        self.merge = Dense(width + MOMENTS * HEADS, width, rngs, gain=0.5, stack=stack)
        self.mlp = MLP(width, 4 * width, width, rngs, gain=0.3, stack=stack)

    def offer(self, tokens: Array) -> Float[Array, "2 heads rows channels"]:
        """Keys and values."""
        return self.key_value(normalise(tokens)).reshape(len(tokens), 2, HEADS, -1).transpose(1, 2, 0, 3)

    def _read(self, tokens: Array, readers: Readers, keys: Array, values: Array, sources: Sources) -> Array:
        tokens = normalise(tokens)
        query = self.query(tokens).reshape(len(tokens), HEADS, -1).swapaxes(0, 1) / keys.shape[-1] ** 0.5
        reach = jnp.exp(jnp.clip(self.reach(tokens), -6, 3)) * jnp.array([_NEAR + _ALIKE], jnp.float32)
        near, alike = jnp.split(reach.T[..., None], 2)
        apart = jnp.abs(readers.score[:, None] - sources.score[None])
        logits = jnp.einsum("hqc,hrc->hqr", query, keys) - near * jnp.repeat(readers.far, HEADS // 2, axis=0)
        visible = sources.valid[None] & (readers.hidden[:, None] != sources.label[None])
        logits = jnp.where(visible[None], logits - alike * apart[None], -1e30)
        weights = jnp.exp(logits - jax.lax.stop_gradient(logits.max(-1, keepdims=True)))
        read = jnp.einsum("hqr,hrc->qhc", weights, values)
        return read[..., :-1] / read[..., -1:]

    def __call__(self, tokens: Array, readers: Readers, offer: Array, sources: Sources) -> tuple[Array, Array]:
        """New tokens, and each head's average of the sources' values."""
        keys, channels = offer[0], offer.shape[-1]
        shared = side_by_side(sources.values, jnp.ones_like(sources.score))
        values = jnp.concatenate([offer[1], jnp.broadcast_to(shared, (HEADS, *shared.shape))], axis=-1)
        blocks, rest = divmod(len(tokens), _CPU_BLOCK)
        if jax.default_backend() == "cpu" and blocks > 4 and not rest:
            # A block's logits stay in the processor's cache.
            def read_block(start: Array) -> Array:
                def cut(rows: Array, axis: int = 0) -> Array:
                    return jax.lax.dynamic_slice_in_dim(rows, start, _CPU_BLOCK, axis)

                block = Readers(cut(readers.far, 1), *map(cut, readers[1:]))
                return self._read(cut(tokens), block, keys, values, sources)

            read = jax.lax.map(read_block, _CPU_BLOCK * jnp.arange(blocks)).reshape(len(tokens), HEADS, -1)
        else:
            read = self._read(tokens, readers, keys, values, sources)
        error, magnitude, target = (read[..., channels + i] for i in range(MOMENTS))
        offset = jnp.arcsinh((target - readers.centre[:, None]) / (sources.size + 0.01))
        learned = read[..., :channels].reshape(len(tokens), -1)
        tokens = tokens + self.merge(side_by_side(learned, 2 * error, jnp.log(magnitude + 0.01), offset))
        return tokens + self.mlp(normalise(tokens)), read[..., channels:]
