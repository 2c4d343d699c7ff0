"""Transforms of the target: standardised, ranked, warped, and assigned to knots that sit on its atoms."""

from typing import Any, NamedTuple

from jaxtyping import Array, Bool, Float, Int

from tfmjax.model.arrays import masked_mean, single
from tfmjax.model.backend import special, xp

KNOTS = 32
ATOM_SHARE = 0.02
LEAST_ATOM_ROWS = 5
TARGET_SUMMARY = 8
# A warp is a logarithm whose origin lies beyond the least value (or, if negative, the greatest) by this
# multiple of that value's distance from the mean. Measuring from the data keeps it free of units and offsets.
_ORIGINS = (1.5, 0.4, 0.12, 0.03, -1.0, -0.2)
WARPS = len(_ORIGINS) + 1
UNWARPED = 0  # the index of the identity among them


class Warp(NamedTuple):
    """`log1p(bend * (y - anchor)) / bend`, standardised. No bend is the identity."""

    bend: Array
    anchor: Array
    reach: Array
    centre: Array
    scale: Array

    def apply(self, y: Array) -> Array:
        bend = xp.where(self.bend == 0, 1, self.bend)
        bent = xp.log1p(xp.maximum(bend * (y - self.anchor), 0)) / bend
        return (xp.where(self.bend == 0, y, bent) - self.centre) / self.scale

    def invert(self, warped: Array) -> Array:
        """The inverse turns straight at `reach`, a little past the context, so that it cannot overflow."""
        bend, bent = xp.where(self.bend == 0, 1, self.bend), warped * self.scale + self.centre
        curved = xp.minimum(bend * bent, self.reach)
        y = self.anchor + (xp.expm1(curved) + xp.exp(self.reach) * (bend * bent - curved)) / bend
        return xp.where(self.bend == 0, bent, y)

    def straight_past(self, warped: Array) -> "Warp":
        """The warp whose inverse turns straight there already."""
        return self._replace(reach=xp.minimum(self.reach, self.bend * (warped * self.scale + self.centre)))


class Knots(NamedTuple):
    """Every value of a discrete target; otherwise its quantiles, of which atoms are always some."""

    values: Float[Array, " knots"]
    share: Float[Array, " knots"]  # of the rows, nearest to this knot; zero for padding
    atom: Float[Array, " knots"]  # of those rows, exactly on it
    factor: Float[Array, " knots"]  # on the head's probability for it: one, until a fit calibrates the head


class Target(NamedTuple):
    centre: Array
    scale: Array
    warps: Warp  # each field has an entry for each warp
    knots: Knots
    limits: Float[Array, " 2"]  # the least and the greatest value where they are atoms, and otherwise infinite
    summary: Float[Array, " summary"]


class Outcomes(NamedTuple):
    """The context's targets, row by row. Padding holds zeros."""

    valid: Bool[Array, " rows"]
    weight: Float[Array, " rows"]
    codes: Int[Array, " rows"]
    score: Float[Array, " rows"]  # the normal score
    warped: Float[Array, "rows warps"]
    knot: Bool[Array, "rows knots"]


def is_atom(repeats: Any, rows: Any) -> Any:
    """Whether enough rows share a value for it to have a probability of its own. It takes NumPy arrays too."""
    return (repeats >= ATOM_SHARE * rows - 0.01) & (repeats >= LEAST_ATOM_ROWS - 0.01)


def _warps(y: Array, valid: Array, low: Array, high: Array) -> tuple[Warp, Array]:
    origins = xp.asarray(_ORIGINS, y.dtype)
    anchor = xp.pad(xp.where(origins > 0, low, high), (1, 0))
    bend = xp.pad(1 / (origins * (xp.abs(anchor[1:]) + 1e-6)), (1, 0))
    reach = xp.log1p(xp.abs(bend) * (high - low)) + 0.5
    warp = Warp(bend[None], anchor[None], reach[None], xp.zeros_like(bend)[None], xp.ones_like(bend)[None])
    bent = warp.apply(y[:, None])
    centre = masked_mean(bent, valid)
    scale = xp.sqrt(masked_mean((bent - centre[None]) ** 2, valid)) + 1e-20
    return Warp(bend, anchor, reach, centre, scale), xp.where(valid[:, None], (bent - centre[None]) / scale[None], 0)


def _firsts(ordered: Array) -> Array:
    return xp.isfinite(ordered) & (ordered != xp.pad(ordered[:-1], (1, 0), constant_values=-xp.inf))


def _first_distinct(ordered: Array) -> Array:
    """The least distinct values, one for each knot; infinity where there are too few."""
    wanted = xp.arange(1, KNOTS + 1, dtype=xp.int32)
    hit = xp.cumsum(_firsts(ordered).astype(xp.int32))[None] >= wanted[:, None]
    return xp.where(hit, ordered[None], xp.inf).min(1)


def nearest_knot(y: Float[Array, " rows"], values: Float[Array, " knots"]) -> Bool[Array, "rows knots"]:
    """Padding is infinite. The cuts are off centre, so that rounding cannot decide where a value midway goes."""
    index = (y[:, None] > (0.5001 * values[:-1] + 0.4999 * values[1:])[None]).sum(1)
    return index[:, None] == xp.arange(KNOTS)[None]


def _knots(y: Array, ordered: Array, valid: Array, high: Array) -> tuple[Knots, Array]:
    spaced = ordered[xp.arange(KNOTS) * (valid.sum() - 1) // (KNOTS - 1)]
    values = xp.where(_firsts(ordered).sum() <= KNOTS, _first_distinct(ordered), _first_distinct(spaced))
    knot = valid[:, None] & nearest_knot(y, values)
    near, exact = single(knot.sum(0)), single((knot & (y[:, None] == values[None])).sum(0))
    atom = xp.maximum(exact - 1, 0) / xp.maximum(near - 1, 1)
    return Knots(xp.minimum(values, high), near / near.sum(), atom, xp.ones_like(atom)), knot


def describe_target(y: Float[Array, " rows"], weight: Float[Array, " rows"]) -> tuple[Target, Outcomes]:
    valid = ~xp.isnan(y)
    rows, centre = valid.sum().astype(y.dtype), masked_mean(y, valid)
    scale = xp.sqrt(masked_mean((y - centre) ** 2, valid)) + 1e-20
    y = xp.where(valid, (y - centre) / scale, 0)
    ordered = xp.sort(xp.where(valid, y, xp.inf))
    low, high = ordered[0], ordered[valid.sum() - 1]
    left, right = xp.searchsorted(ordered, y), xp.searchsorted(ordered, y, side="right")
    score = xp.where(valid, special.ndtri(((left + right).astype(y.dtype) + 1) / (2 * rows + 2)), 0)
    warps, warped = _warps(y, valid, low, high)
    knots, knot = _knots(y, ordered, valid, high)
    distinct = _firsts(ordered).sum().astype(y.dtype)
    shares = masked_mean(xp.stack([y == low, y == high, right - left == 1], axis=1).astype(y.dtype), valid)
    shape = [
        xp.log(distinct) / xp.log1p(rows),
        (distinct <= KNOTS).astype(y.dtype),
        4 / (distinct + 2),
        xp.arcsinh(masked_mean(y * y**2, valid)) / 2,
        xp.log1p(masked_mean((y**2) ** 2, valid)) / 2 - 0.5,
    ]
    summary = single(xp.concatenate([xp.stack(shape), 2 * xp.sqrt(shares)]))
    outcomes = Outcomes(valid, xp.where(valid, weight, 0), left + right, score, warped, knot)
    limits = xp.where(is_atom(shares[:2] * rows, rows), xp.stack([low, high]), xp.array([-xp.inf, xp.inf], y.dtype))
    return Target(centre, scale, warps, knots, limits, summary), outcomes
