"""Row attention. Context rows attend to each other and queries to them alone, biased by the solver's distances."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from flax import nnx
from jaxtyping import Array, Bool, Float, Int

from tfmjax.model.covariance import Distances
from tfmjax.model.layers import HEADS, MLP, Dense, normalise, side_by_side, single

MOMENTS = 3  # the first values that a source offers: its error, the magnitude of that, and its warped target
# Each head starts at its own mix of two biases: towards near rows, and towards rows with a like forecast.
_NEAR = (3.0, 0.8, 2.0, 0.15)
_ALIKE = (0.3, 3.0, 1.0, 8.0)


class Sources(NamedTuple):
    """The context, as every layer reads it."""

    valid: Bool[Array, " rows"]
    label: Int[Array, " rows"]
    score: Float[Array, " rows"]
    size: Array


class Readers(NamedTuple):
    """The rows that attend."""

    far: Distances
    score: Float[Array, " queries"]
    centre: Float[Array, " queries"]


class Offer(NamedTuple):
    """What the context holds out to one layer."""

    keys: Float[Array, "heads rows channels"]
    values: Float[Array, "heads rows values"]  # learned channels, the sources' values, and ones


def remoteness(distances: Distances, hidden: Int[Array, " queries"], sources: Sources) -> Distances:
    """Log distances, over each reader's mean: the bias falls off as a power, at whatever scale the rows lie.

    Padding, and the sources whose label is `hidden`, are out of all reach.
    """
    share = single(sources.valid) / single(sources.valid.sum())
    visible = sources.valid[None] & (hidden[:, None] != sources.label[None])
    smooth, rough = (jnp.log(d * (1 / (d @ share + 1e-12))[:, None] + 3e-4) for d in map(single, distances))
    return jnp.where(visible, smooth, 1e12), jnp.where(visible, rough, 1e12)


def _read(query: Array, reach: Array, readers: Readers, offer: Offer, sources: Sources) -> Array:
    """Half the heads go by the smooth part's distance, and half by the rough part's."""
    near, alike = jnp.split(reach.T[..., None], 2)
    smooth = (jnp.arange(HEADS) < HEADS // 2)[:, None, None]
    bias = jnp.where(smooth, near, 0) * readers.far[0][None] + jnp.where(smooth, 0, near) * readers.far[1][None]
    apart = jnp.abs(readers.score[:, None] - sources.score[None])
    logits = jnp.einsum("qhc,hrc->hqr", query, offer.keys) - bias - alike * apart[None]
    read = jnp.exp(logits - jax.lax.stop_gradient(logits.max(-1, keepdims=True))) @ offer.values
    return (read[..., :-1] / read[..., -1:]).swapaxes(0, 1)


class RowBlock(nnx.Module):
    def __init__(self, width: int, rngs: nnx.Rngs, stack: tuple[int, ...] = ()):
        self.query = Dense(width, width, rngs, gain=0.5, stack=stack)
        self.key_value = Dense(width, 2 * width, rngs, stack=stack)
        self.reach = Dense(width, 2 * HEADS, rngs, gain=0.1, stack=stack)
        self.merge = Dense(width + MOMENTS * HEADS, width, rngs, gain=0.5, stack=stack)
        self.mlp = MLP(width, 4 * width, width, rngs, gain=0.3, stack=stack)

    def offer(self, tokens: Array, values: Float[Array, "rows values"]) -> Offer:
        keys, learned = self.key_value(normalise(tokens)).reshape(len(tokens), 2, HEADS, -1).transpose(1, 2, 0, 3)
        shared = side_by_side(values, jnp.ones(len(tokens), jnp.float32))
        return Offer(keys, jnp.concatenate([learned, jnp.broadcast_to(shared, (HEADS, *shared.shape))], axis=-1))

    def __call__(self, tokens: Array, readers: Readers, offer: Offer, sources: Sources) -> tuple[Array, Array]:
        """New tokens, and each head's average of the sources' values."""
        normal, channels = normalise(tokens), offer.keys.shape[-1]
        query = self.query(normal).reshape(len(tokens), HEADS, -1) / channels**0.5
        reach = jnp.exp(jnp.clip(self.reach(normal), -6, 3)) * jnp.array([_NEAR + _ALIKE], jnp.float32)
        read = _read(query, reach, readers, offer, sources)
        error, magnitude, target = (read[..., channels + i] for i in range(MOMENTS))
        offset = jnp.arcsinh((target - readers.centre[:, None]) / (sources.size + 0.01))
        learned = read[..., :channels].reshape(len(tokens), -1)
        tokens = tokens + self.merge(side_by_side(learned, 2 * error, jnp.log(magnitude + 0.01), offset))
        return tokens + self.mlp(normalise(tokens)), read[..., channels:]
