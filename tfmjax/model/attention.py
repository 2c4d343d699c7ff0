"""A transformer over the rows. Context rows attend to each other and queries to them, biased by the GP's distances."""

from typing import NamedTuple

from flax import nnx
from jaxtyping import Array, Bool, Float, Int

from tfmjax.model.arrays import side_by_side, single
from tfmjax.model.backend import exp_at_least, masked, stop_gradient, vmap, weighted_sum, xp
from tfmjax.model.gp.kernel import Distances
from tfmjax.model.layers import HEADS, MLP, Dense, rms_norm

MOMENTS = 3  # the first values of a context row: its error, the magnitude of that, and its warped target
# Each head starts at its own mix of two biases: towards near rows, and towards rows with a like forecast.
_NEAR = (3.0, 0.8, 2.0, 0.15)
_ALIKE = (0.3, 3.0, 1.0, 8.0)
_LEAST_LOGIT = -60  # Far lower weights would be denormal numbers, which some processors are very slow on.


class KeyRows(NamedTuple):
    """The rows that are attended to."""

    valid: Bool[Array, " rows"]
    label: Int[Array, " rows"]
    score: Float[Array, " rows"]  # the GP's mean of the normal score


class Positions(NamedTuple):
    """How the attending rows lie to the others. All layers share it."""

    separation: Float[Array, "queries 3 rows"]  # the two log distances, and the difference of the forecasts' scores
    centre: Float[Array, " queries"]
    error_size: Array


class KeysValues(NamedTuple):
    keys: Float[Array, "heads channels rows"]
    values: Float[Array, "heads rows values"]  # learned channels, the rows' own values, and ones

    def of_rows(self, rows: slice) -> "KeysValues":
        return KeysValues(self.keys[..., rows], self.values[:, rows])


def separation(distances: Distances | None, score: Array, hidden: Int[Array, " queries"], keys: KeyRows) -> Array:
    """Distances count by their log over each query's mean: the bias falls off as a power, at whatever scale rows lie.

    Padding, and the rows whose label is `hidden`, are infinitely far. Without a GP, all others are equally near.
    """
    share = single(keys.valid) / single(keys.valid.sum())
    visible = keys.valid[None] & (hidden[:, None] != keys.label[None])

    def log_distance(squares: Array) -> Array:
        relative = squares * (1 / (squares @ share + 1e-12))[:, None]
        relative += 3e-4
        return masked(xp.log(relative), visible, fill=1e12)

    logs = [log_distance(single(squares)) for squares in distances or (xp.ones(visible.shape),) * 2]
    return stop_gradient(xp.stack([*logs, xp.abs(single(score)[:, None] - keys.score[None])], axis=1))


def _attention(query: Array, slopes: Array, positions: Positions, memory: KeysValues) -> Array:
    """Half the heads go by the smooth part's distance, and half by the rough part's."""
    (near, alike), by_smooth = xp.split(slopes.T, 2), (xp.arange(HEADS) < HEADS // 2)[:, None]
    rates = xp.stack([xp.where(by_smooth, near, 0), xp.where(by_smooth, 0, near), alike], axis=-1)

    def of_head(query: Array, rates: Array, keys: Array, values: Array) -> Array:
        logits = query @ keys
        logits -= weighted_sum(rates, positions.separation)
        logits -= stop_gradient(logits.max(-1, keepdims=True))
        return exp_at_least(logits, _LEAST_LOGIT) @ values

    read = vmap(of_head)(query.swapaxes(0, 1), rates, *memory)
    return (read[..., :-1] / read[..., -1:]).swapaxes(0, 1)


class RowBlock(nnx.Module):
    def __init__(self, width: int, rngs: nnx.Rngs, stack: tuple[int, ...] = ()):
        self.query = Dense(width, width, rngs, gain=0.5, stack=stack)
        self.key_value = Dense(width, 2 * width, rngs, stack=stack)
        self.reach = Dense(width, 2 * HEADS, rngs, gain=0.1, stack=stack)  # the slopes of the two biases
        self.merge = Dense(width + MOMENTS * HEADS, width, rngs, gain=0.5, stack=stack)
        self.mlp = MLP(width, 4 * width, width, rngs, gain=0.3, stack=stack)

    def keys_values(self, tokens: Array, values: Float[Array, "rows values"]) -> KeysValues:
        keys, learned = self.key_value(rms_norm(tokens)).reshape(len(tokens), 2, HEADS, -1).transpose(1, 2, 0, 3)
        shared = side_by_side(values, xp.ones(len(tokens), xp.float32))
        return KeysValues(
            keys.swapaxes(1, 2).copy(),
            xp.concatenate([learned, xp.broadcast_to(shared, (HEADS, *shared.shape))], axis=-1),
        )

    def __call__(self, tokens: Array, positions: Positions, memory: KeysValues) -> tuple[Array, Array, Array]:
        """New tokens; and each head's average of the errors, and of any values after the `MOMENTS`."""
        normal, channels = rms_norm(tokens), memory.keys.shape[1]
        query = self.query(normal).reshape(len(tokens), HEADS, -1) / channels**0.5
        slopes = xp.exp(xp.clip(self.reach(normal), -6, 3)) * xp.array([_NEAR + _ALIKE], xp.float32)
        learned, moments, rest = xp.split(
            _attention(query, slopes, positions, memory), [channels, channels + MOMENTS], -1
        )
        error, magnitude, target = xp.moveaxis(moments, -1, 0)
        offset = xp.arcsinh((target - positions.centre[:, None]) / (positions.error_size + 0.01))
        read = side_by_side(learned.reshape(len(tokens), -1), 2 * error, xp.log(magnitude + 0.01), offset)
        tokens = tokens + self.merge(read)
        return tokens + self.mlp(rms_norm(tokens)), error, rest
