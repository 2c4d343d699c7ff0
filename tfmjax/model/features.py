"""A basis expansion of each column, for synthetic and real tables alike. All statistics are the context's."""

import functools
from typing import Any, NamedTuple

from jaxtyping import Array, Bool, Float, Int

from tfmjax.model.arrays import masked_mean, side_by_side, single
from tfmjax.model.backend import masked, special, top_k, vmap, xp

RAMPS = 8
BASES = RAMPS + 4  # z-score, normal score, ramps along the rank, the best single split, missingness
COLUMN_SUMMARY = 2 * BASES + 8
MISSING = -1
_OUTER_PART = 5  # a fifth of the rows
_SOFT_LIMIT = 4  # in standard deviations of a basis
_LEAST_DEVIATION = 0.05  # keeps a basis that a single row sets from dwarfing the others


class Features(NamedTuple):
    bases: Float[Array, "rows columns bases"]
    levels: Bool[Array, "rows slots"]  # one-hot
    unlisted: Bool[Array, "rows columns"]  # a level too rare for a slot, or unseen: like no other row's

    @property
    def z_score(self) -> Float[Array, "rows columns"]:
        return self.bases[..., 0]

    @property
    def normal_score(self) -> Float[Array, "rows columns"]:
        return self.bases[..., 1]

    @property
    def softened(self) -> Float[Array, "rows columns bases"]:
        """Bases for the networks, which outliers must not swamp."""
        return _SOFT_LIMIT * xp.tanh(single(self.bases) / _SOFT_LIMIT)


class Columns(NamedTuple):
    """What the context says about each column."""

    ordered: Float[Array, "columns rows"]
    count: Float[Array, " columns"]  # type: ignore[assignment]  # It hides tuple.count.
    live: Bool[Array, " columns"]  # neither padding nor constant
    centre: Float[Array, " columns"]
    scale: Float[Array, " columns"]
    split: Float[Array, " columns"]
    basis_mean: Float[Array, "columns bases"]
    basis_gain: Float[Array, "columns bases"]
    slot_columns: Bool[Array, "slots columns"]
    slot_code: Int[Array, " slots"]


def _bounds(ordered: Array, values: Array) -> tuple[Array, Array]:
    """For each column, how many context values lie below each value, and how many at or below it."""
    left, right = (vmap(functools.partial(xp.searchsorted, side=side))(ordered, values) for side in ("left", "right"))
    return left, right


def rank_codes(ordered: Float[Array, "columns rows"], x: Float[Array, "queries columns"]) -> Array:
    """Twice the mid-rank. A value shares its code with a context value only if the two are equal."""
    left, right = _bounds(ordered, x.T)
    return xp.where(xp.isnan(x), MISSING, (left + right).T).astype(xp.int32)


def excursions(columns: Columns, x: Float[Array, "queries columns"]) -> Float[Array, "queries columns"]:
    """How far each value lies beyond the context's range, in standard deviations.

    At the crowded end of a skewed column a short step passes many ranks, so there the unit is the outer rows' span.
    """
    last = xp.maximum(columns.count.astype(xp.int32) - 1, 0)
    places = xp.stack([0 * last, last // _OUTER_PART, last - last // _OUTER_PART, last], axis=1)
    low, above, below, high = xp.take_along_axis(columns.ordered, places, axis=1).T[:, None]
    down, up = (
        xp.where(span > 0, xp.minimum(span, columns.scale[None]), columns.scale[None])
        for span in (above - low, high - below)
    )
    beyond = xp.maximum((low - x) / down, (x - high) / up)
    return xp.where(columns.live[None] & xp.isfinite(beyond) & (beyond > 0), beyond, 0)


def _raw_bases(columns: Columns, x: Array, codes: Array) -> Array:
    rank = (xp.maximum(codes, 0).astype(x.dtype) + 1) / (2 * columns.count[None] + 2)
    places = (xp.arange(RAMPS, dtype=x.dtype) + 0.5) / RAMPS
    ramps = xp.tanh(RAMPS * (rank[..., None] - places[None, None]))
    z = (x - columns.centre[None]) / columns.scale[None]
    others = xp.stack([z, special.ndtri(rank), (x > columns.split[None]).astype(x.dtype)], axis=-1)
    return xp.concatenate([others, ramps, xp.isnan(x)[..., None].astype(x.dtype)], axis=-1)


def _known(x: Array) -> Array:
    """Which bases have a value: a missing cell has only its missingness."""
    return ~xp.isnan(x)[..., None] | (xp.arange(BASES) == BASES - 1)[None, None]


def expand(columns: Columns, x: Float[Array, "rows columns"], codes: Int[Array, "rows columns"]) -> Features:
    bases = (_raw_bases(columns, x, codes) - columns.basis_mean[None]) * columns.basis_gain[None]
    levels = codes[:, columns.slot_columns.argmax(1)] == columns.slot_code[None]
    listed = levels.astype(xp.float32) @ columns.slot_columns.astype(xp.float32) > 0.5
    unlisted = columns.slot_columns.any(0)[None] & ~listed & (codes != MISSING)
    return Features(masked(bases, _known(x)), levels, unlisted)


def _best_split(ordered: Array, score: Array, count: Array) -> Array:
    """The threshold in each column that best separates the scores, which come in the column's order."""
    below = xp.arange(1, ordered.shape[1], dtype=ordered.dtype)[None]
    above = count[:, None] - below
    running = xp.cumsum(score, axis=1)
    excess = running[:, :-1] - below * running[:, -1:] / xp.maximum(count[:, None], 1)
    possible = (above > 0) & (ordered[:, 1:] > ordered[:, :-1])
    best = xp.where(possible, excess**2 / ((below + 4) * (above + 4)), -1).argmax(1)[:, None]
    return xp.take_along_axis(ordered[:, 1:] + ordered[:, :-1], best, axis=1)[:, 0] / 2


def level_priority(repeats: Any, distinct: Any, count: Any, categorical: Any) -> Any:
    """Which repeated values deserve a one-hot feature: categories first, then numbers that may be codes.

    It takes NumPy arrays as well, so that a caller can count the slots that a table needs.
    """
    coded = (distinct > 4) & (3 * distinct <= count)
    weight = 16 * (categorical & (distinct > 2)) + 1 * coded
    return repeats * (repeats > 1) * weight[:, None]


def _slots(priority: Array, codes: Array, slots: int) -> tuple[Array, Array]:
    columns, rows = priority.shape
    top, where = top_k(xp.pad(priority.ravel(), (0, slots + 1)).astype(xp.float32), slots + 1)
    # Levels tied at the cut all stay out, or the order of the columns would choose among them.
    used, where = top[:-1] > top[-1], where[:-1]
    slot_columns = used[:, None] & ((where // rows)[:, None] == xp.arange(columns, dtype=where.dtype)[None])
    return slot_columns, xp.where(used, codes.ravel()[where], MISSING - 1).astype(xp.int32)


def describe_columns(
    x: Float[Array, "rows columns"], categorical: Array, score: Array, valid: Array, slots: int
) -> tuple[Columns, Int[Array, "rows columns"], Features, Float[Array, "columns summary"]]:
    """The columns' statistics, the context's codes and features, and a summary for the networks.

    `score` is the target's normal score, and `x` is NaN in the rows that are not `valid`.
    """
    present = ~xp.isnan(x)
    scores = xp.where(present, score[:, None], 0).T
    filled = xp.where(present, x, xp.inf).T
    order = xp.argsort(filled, axis=1, stable=False)
    ordered, scores = (xp.take_along_axis(values, order, axis=1) for values in (filled, scores))
    count, rows = present.sum(0).astype(x.dtype), valid.sum().astype(x.dtype)
    place = xp.arange(len(x), dtype=xp.int32)[None]
    first = xp.isfinite(ordered) & ((place == 0) | (ordered != xp.roll(ordered, 1, axis=1)))
    distinct = first.sum(1).astype(x.dtype)
    left, right = _bounds(ordered, ordered)
    repeats = xp.where(first, right - left, 0).astype(x.dtype)
    live = (distinct > 1) | ((count > 0) & (count < rows))
    centre = masked_mean(x, present)
    scale = xp.where(distinct > 1, xp.sqrt(masked_mean((x - centre[None]) ** 2, present)) + 1e-30, 1)
    slotted = _slots(level_priority(repeats, distinct, count, categorical), left + right, slots)
    split = _best_split(ordered, scores, count)
    columns = Columns(ordered, count, live, centre, scale, split, centre, centre, *slotted)

    codes = rank_codes(ordered, x)
    raw, known = _raw_bases(columns, x, codes), _known(x) & valid[:, None, None]
    mean = masked_mean(raw, known)
    deviation = xp.sqrt(masked_mean((raw - mean[None]) ** 2, known))
    gain = xp.where(live[:, None] & (deviation > 1e-5), 1 / (deviation + _LEAST_DEVIATION), 0)
    columns = columns._replace(basis_mean=mean, basis_gain=gain)
    features = expand(columns, x, codes)

    correlation = masked_mean(features.bases * score[:, None, None], valid)
    z = features.z_score
    summary = side_by_side(
        3 * correlation,
        xp.arcsinh(xp.abs(correlation) * xp.sqrt(rows)) / 2,
        categorical,
        xp.log1p(distinct) / xp.log1p(rows),
        4 / (distinct + 2),
        1 - count / rows,
        repeats.max(1) / rows,
        masked_mean(features.unlisted.astype(x.dtype), valid) + columns.slot_columns.any(0).astype(x.dtype),
        xp.arcsinh(masked_mean(z * z**2, valid)) / 2,
        xp.log1p(masked_mean((z**2) ** 2, valid)) / 2 - 0.5,
    )
    return columns, codes, features, summary
