"""The student's forward pass: ramps and one-hot levels, a multilayer perceptron, and 33 ordered quantiles."""

from typing import Any, NamedTuple, Self

import numpy as np
from jaxtyping import Array, Float
from scipy.special import ndtri

from tfmjax.model.arrays import single
from tfmjax.model.backend import xp
from tfmjax.model.layers import gelu
from tfmjax.scores import LEVELS

WIDTH, DEPTH = 256, 3
KNOTS = np.unique(np.abs(ndtri(LEVELS)[:, None] - np.linspace(-1, 1, 33) * ndtri(LEVELS[-1])).argmin(axis=0))
REACH = 1  # in ranges of a column: how far past its ends the student is taught, and answers
_SCORES = ndtri(LEVELS[KNOTS])
_SEGMENTS = (
    np.clip(_SCORES, _SCORES[:-1, None], _SCORES[1:, None]) - np.clip(0, _SCORES[:-1, None], _SCORES[1:, None])
).astype(np.float32)
# Between knots, a quantile is linear in the normal score.
INTERPOLATION = np.array([np.interp(ndtri(LEVELS), _SCORES, unit) for unit in np.eye(len(KNOTS))], np.float32)
_RAMPS, _RAMPS_PER_COLUMN = 256, (4, 32)
_MOST_LEVELS = 256
_TREND_GAIN = 1.5

Weights = dict[str, Any]


class Embedding(NamedTuple):
    """Piecewise-linear features (Gorishniy et al., 2022). Each is `clip((x[source] - start) * gain, 0, 1)`.

    For a level it is one less the magnitude of that product, and so one-hot. A column's gaps come after them all.
    """

    low: np.ndarray
    span: np.ndarray
    source: np.ndarray
    start: np.ndarray  # in spans from `low`
    gain: np.ndarray
    is_level: np.ndarray
    centre: np.ndarray
    weight: np.ndarray

    @classmethod
    def of(cls, x: np.ndarray, categorical: np.ndarray) -> Self:
        low = np.nan_to_num(np.fmin.reduce(x))
        span = np.nan_to_num(np.fmax.reduce(x) - low)
        span = np.where(categorical | (span == 0), 1, span)
        ramps, parts = int(np.clip(_RAMPS // max((~categorical).sum(), 1), *_RAMPS_PER_COLUMN)), list[tuple]()
        for index, column in enumerate(((x - low) / span).T):
            values, counts = np.unique(column[~np.isnan(column)], return_counts=True)
            if categorical[index]:
                parts += [(index, value, 1, True, 1) for value in values[np.argsort(-counts)[:_MOST_LEVELS]]]
            elif len(values) > 1:
                edges = (
                    np.unique(np.nanquantile(column, np.linspace(0, 1, ramps + 1))) if len(values) > ramps else values
                )
                edges = np.r_[-REACH, edges, 1 + REACH]
                steps = zip(edges, 1 / np.maximum(np.diff(edges), 1e-6), strict=False)
                parts += [(index, start, gain, False, (4 / len(edges)) ** 0.5) for start, gain in steps]
                # Ramps alone would make a straight line as hard to learn as any other shape.
                parts.append((index, -REACH, 1 / (1 + 2 * REACH), False, min(_TREND_GAIN / np.nanstd(column), 30)))
        source, start, gain, is_level, weight = np.array(parts or [(0, 0, 0, 0, 0)], np.float32).T
        plain = cls(low, span, source.astype(np.int32), start, gain, is_level > 0, 0 * start, np.ones_like(start))
        sample = x[:: 1 + len(x) // 4000]
        return plain._replace(centre=np.asarray(plain(sample))[:, : len(start)].mean(axis=0), weight=weight)

    def __call__(self, x: Any) -> Float[Array, "rows features"]:
        scaled = single((x - self.low[None]) / self.span[None])
        gaps = xp.isnan(scaled)
        ramps = xp.where(gaps, -2 * REACH, scaled)[:, self.source] - self.start[None]
        ramps *= self.gain[None]
        if self.is_level.any():
            ramps = xp.where(self.is_level[None], 1 - xp.abs(ramps), ramps)
        ramps = ramps.clip(0, 1) - self.centre[None]
        ramps *= self.weight[None] * ~gaps[:, self.source]
        return xp.hstack([ramps, single(gaps)])


def initial_weights(features: int, spread: float, random: np.random.Generator) -> Weights:
    def normal(inputs: int, outputs: int, gain: float) -> np.ndarray:
        return np.float32(gain / inputs**0.5) * random.standard_normal((inputs, outputs), np.float32)

    sizes = [(features, WIDTH, 2.0), *[(WIDTH, WIDTH, 1.0)] * (DEPTH - 1), (WIDTH, len(KNOTS) + 1, 0.05)]
    biases = [np.zeros(outputs, np.float32) for _, outputs, _ in sizes]
    biases[-1][1] = np.log(spread)
    return {f"kernel_{n}": normal(*size) for n, size in enumerate(sizes)} | {
        f"bias_{n}": b for n, b in enumerate(biases)
    }


def knot_quantiles(weights: Weights, features: Array) -> Float[Array, "rows knots"]:
    """Of the warped target."""

    def dense(x: Array, layer: int) -> Array:
        return x @ weights[f"kernel_{layer}"] + weights[f"bias_{layer}"][None]

    hidden = gelu(dense(features, 0))
    for layer in range(1, DEPTH):
        hidden = hidden + gelu(dense(hidden, layer))
    median, log_spread, log_slopes = xp.split(dense(hidden, DEPTH), [1, 2], axis=1)
    return median + xp.exp((log_spread + log_slopes).clip(-14, 3)) @ _SEGMENTS
