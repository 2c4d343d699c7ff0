"""The head: a blend of two monotone quantile functions.

One is a free shape around the GP's mean, for precision. The other spreads probability over the target's
knots, for atoms and for several modes.
"""

from typing import NamedTuple

import jax
import numpy as np
from flax import nnx
from jaxtyping import Array, Bool, Float
from scipy.special import ndtri

from tfmjax.model.arrays import exact_products, single
from tfmjax.model.backend import special, stop_gradient, xp
from tfmjax.model.errors import ErrorScale, few_rows_error
from tfmjax.model.layers import HEADS, MLP, Dense, gelu, rms_norm, softmax
from tfmjax.model.ramps import sum_of_ramps
from tfmjax.model.targets import Knots
from tfmjax.scores import LEVELS

_SEGMENTS = 40
_EDGES = np.linspace(ndtri(LEVELS[0]), ndtri(LEVELS[-1]), _SEGMENTS + 1)[:, None]
# With equal slopes, these ramps add up to the standard normal's quantiles.
_RAMPS = (np.clip(ndtri(LEVELS), _EDGES[:-1], _EDGES[1:]) - np.clip(0, _EDGES[:-1], _EDGES[1:])).astype(np.float32)
# The weight that each kind of evidence for a knot starts with, in the order of `Head._probability`.
_KNOT_WEIGHTS = (0.6, 0.2, *[0.05] * HEADS, 0.0, 0.0, 0.0, 0.0, 0.0)
_KNOT_WIDTH = 24
FAR_FROM_KNOTS = 30  # in typical errors. A mean this far from every atom is a new value, and no miss.
_ROUNDING = 1e-6  # No forecast in float32 is more exact than this.
_LEVELS = LEVELS[None].astype(np.float32)
_NORMAL = ndtri(LEVELS)[None].astype(np.float32)
_VARIANCE_SHARE = 0.7  # The width starts by following the GP's variance in part, as that knows only the inputs.
_DEVIATION_PER_ERROR = 1.15  # between a normal's 1.25 and the less that heavier tails leave to the middle


class HeadInputs(NamedTuple):
    """All that the head knows of a query."""

    tokens: Float[Array, "queries width"]
    centre: Float[Array, " queries"]
    log_spread: Float[Array, " queries"]
    errors: Float[Array, "queries heads"]  # each attention head's mean error
    attended: Float[Array, "queries heads knots"]  # each knot's share, according to attention,
    regressed: Float[Array, "queries knots"]  # to the GP,
    duplicated: Float[Array, "queries knots"]  # and to the query's duplicates
    has_duplicates: Bool[Array, " queries"]


def _knot_quantiles(probability: Float[Array, "queries knots"], knots: Knots) -> Float[Array, "queries levels"]:
    """Rises from each knot to the next: at once between atoms, and across half of each one's mass otherwise."""
    below = xp.cumsum(probability, axis=1)[:, :-1]
    # A ramp spans at least two levels, so that its place has a gradient.
    margin = probability * (1 - knots.atom[None]) / 2 + 1e-3
    start, steepness = below - margin[:, :-1], 1 / (margin[:, :-1] + margin[:, 1:])
    return single(knots.values[0]) + sum_of_ramps(start, steepness, single(xp.diff(knots.values)))


def _novelty(inputs: HeadInputs, scale: ErrorScale) -> Float[Array, "queries 1"]:
    """The standard deviation that a query has beyond any that the context's own errors could show."""
    excess = xp.exp(scale.log_variance + 2 * inputs.log_spread) - scale.usual_variance
    sparse = xp.maximum(few_rows_error(scale.distinct_rows) - scale.size, 0)
    rounding = _ROUNDING * (1 + xp.abs(inputs.centre))
    return xp.where(inputs.has_duplicates, 0, xp.sqrt(xp.maximum(excess, 0) + sparse**2 + rounding**2))[:, None]


def _keep_end_atoms(quantiles: Array, probability: Array, knots: Knots) -> Array:
    """A hurdle model: a floor or a cap has the probability that the knots give it, which a blend would smear."""
    ends = xp.stack([xp.int32(0), (knots.share > 0).sum(dtype=xp.int32) - 1])
    mass, (low, high) = probability[:, ends] * knots.atom[ends][None], single(knots.values)[ends]
    floor, cap = xp.where(mass[:, :1] > _LEVELS, low, xp.inf), xp.where(mass[:, 1:] > 1 - _LEVELS, high, -xp.inf)
    return xp.maximum(xp.minimum(quantiles, floor), cap)


class Head(nnx.Module):
    def __init__(self, width: int, rngs: nnx.Rngs):
        self.out = MLP(width, 2 * width, 3 + HEADS + _SEGMENTS + len(_KNOT_WEIGHTS), rngs, gain=0.03)
        self.knot = Dense(len(_KNOT_WEIGHTS), _KNOT_WIDTH, rngs)
        self.knot_context = Dense(width, 3 * _KNOT_WIDTH, rngs, gain=0.4)

    def _probability(self, inputs: HeadInputs, weights: Array, edges: Array, knots: Knots) -> Array:
        """`edges` lie midway between the knots, in units of the forecast's spread about its centre."""
        real, prior = knots.share > 0, knots.share[None]
        cdf = xp.where(real[None, 1:], special.expit(2 * xp.arcsinh(edges)), 1)
        around = xp.diff(xp.pad(cdf, ((0, 0), (1, 1)), constant_values=((0, 0), (0, 1))))
        regressed = single(inputs.regressed)
        evidence = [
            xp.log(xp.maximum(around, 0) + 1e-5),
            xp.log(0.03 * xp.log1p(xp.exp((xp.clip(regressed, -1, 2) - 0.03) / 0.03)) + 1e-4),
            *xp.log(inputs.attended.swapaxes(0, 1) + 1e-4),
            4 * xp.clip(regressed, -1, 2),
            4 * inputs.duplicated,
            *(xp.broadcast_to(each, around.shape) for each in (xp.log(prior + 1e-5), 2 * knots.atom[None])),
            xp.broadcast_to(xp.abs(4 * xp.cumsum(prior, axis=1) - 2 * prior - 2), around.shape),
        ]
        stacked, tokens = xp.stack(evidence, axis=-1), rms_norm(inputs.tokens)
        gain, bias, out = xp.split(self.knot_context(tokens)[:, None], 3, axis=-1)
        mixed = (stacked.reshape(-1, len(evidence)) @ (self.knot.kernel[...] / 3)).reshape(*around.shape, -1)
        hidden = gelu(mixed * (1 + gain) + (bias + self.knot.bias[...][None, None]))
        weights = weights + xp.array([_KNOT_WEIGHTS], xp.float32)
        logits = xp.vecdot(stacked, weights[:, None]) + xp.vecdot(hidden, out) / 8 + xp.log(knots.factor)[None]
        return softmax(xp.where(real[None], logits, -1e9))

    def __call__(self, inputs: HeadInputs, scale: ErrorScale, knots: Knots) -> Float[Array, "queries levels"]:
        """Quantiles of the standardised target."""
        return self.outputs(inputs, scale, knots)[0]

    def outputs(self, inputs: HeadInputs, scale: ErrorScale, knots: Knots) -> tuple[Array, Array]:
        """The quantiles, and each knot's probability."""
        out = self.out(rms_norm(inputs.tokens))
        shift, widen, blend, skip, slopes, weights = xp.split(out, np.cumsum([1, 1, 1, HEADS, _SEGMENTS]), axis=1)
        scale = jax.tree.map(single, scale)
        warp, size, novelty = scale.warp, scale.size, stop_gradient(_novelty(inputs, scale))
        spread = size * xp.exp(xp.clip(2 * widen, -9, 5) + _VARIANCE_SHARE * inputs.log_spread[:, None])
        correction = size * (skip * inputs.errors).sum(1, keepdims=True) + spread * shift
        centre = single(inputs.centre)[:, None] + correction
        shape = exact_products(xp.matmul)(_DEVIATION_PER_ERROR * xp.exp(xp.clip(2 * slopes, -9, 6)), _RAMPS)
        usual = spread * shape
        widened = centre + np.sign(_NORMAL) * xp.sqrt(usual**2 + (novelty * _NORMAL) ** 2 + 1e-30)
        # Through an exponential, doubt about a far query would become a huge upper tail, and so a huge mean.
        smooth = warp.straight_past(centre + usual).invert(widened)

        edges = warp.apply(single(knots.values[1:] + knots.values[:-1]) / 2)
        probability = self._probability(inputs, weights, (edges[None] - centre) / (spread + 1e-3), knots)
        # Knots that are not atoms are too coarse for a precise fit, and none serves a query that is far from them.
        atomic, places = knots.share @ knots.atom, warp.apply(single(knots.values))
        within = xp.clip(centre, places[0], places[-1])
        beyond = xp.maximum(xp.abs(centre - within) - 1, 0)
        between = xp.maximum(xp.abs(within - places[None]).min(1, keepdims=True) / size - FAR_FROM_KNOTS, 0)
        far = 4 * beyond + stop_gradient(atomic * between) + xp.log1p((novelty / size) ** 2)
        share = special.expit(5 * blend - 1.5 + 3 * atomic + 1.5 * (1 - atomic) * xp.log(size) - far)
        blended = (1 - share) * smooth + share * _knot_quantiles(probability, knots)
        return _keep_end_atoms(blended, probability * xp.exp(-far), knots), probability
