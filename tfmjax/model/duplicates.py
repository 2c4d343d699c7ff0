"""Duplicates: rows with equal features. The GP sees each group once, so that copies cannot vouch for each other."""

from typing import NamedTuple

from jaxtyping import Array, Bool, Int, UInt32

from tfmjax.model.backend import segment_sum, xp

_LAST = 2**32 - 1


class Duplicates(NamedTuple):
    """The context in its canonical order: one representative for each group, then the other rows, then padding."""

    salt: UInt32[Array, " columns"]
    hashes: UInt32[Array, "rows 2"]
    representative: Int[Array, " rows"]
    distinct: Bool[Array, " rows"]  # true for the representatives


def _scramble(bits: Array, seed: int) -> Array:
    bits = bits.astype(xp.uint32) + xp.uint32(seed)
    for shift, multiplier in ((16, 0x7FEB352D), (15, 0x846CA68B)):
        bits = (bits ^ (bits >> shift)) * xp.uint32(multiplier)
    return bits ^ (bits >> 16)


def _hash_rows(codes: Array, salt: Array, live: Array) -> Array:
    """Two hashes of each row, which the order of the columns does not change."""
    salted = _scramble(codes, 1) ^ salt[None]
    halves = [xp.where(live[None], _scramble(salted, seed), 0).sum(1, dtype=xp.uint32) for seed in (2, 0x9E3779B9)]
    return xp.stack(halves, axis=1) >> 1


def group(
    codes: Int[Array, "rows columns"], target_codes: Array, valid: Array, live: Array
) -> tuple[Array, Duplicates]:
    """The order that makes the context canonical, and its groups in that order.

    The order is by hash, so any run of representatives is a random sample that the rows' first order did not affect.
    """
    pairs = _scramble(_scramble(codes, 3) ^ _scramble(target_codes, 4)[:, None], 5)
    salt = xp.where(valid[:, None], pairs, 0).sum(0, dtype=xp.uint32)
    hashes = xp.where(valid[:, None], _hash_rows(codes, salt, live), xp.uint32(_LAST))
    place = xp.arange(len(codes), dtype=xp.int32)
    by_hash = xp.lexsort((target_codes, hashes[:, 1], hashes[:, 0]))
    hashes = hashes[by_hash]
    distinct = valid[by_hash] & ((place == 0) | (hashes != xp.roll(hashes, 1, axis=0)).any(1))
    representative = xp.cumsum(distinct, dtype=xp.int32) - 1
    distinct_first = xp.argsort(~distinct, stable=True)
    distinct = distinct[distinct_first]
    hashes = xp.where(distinct[:, None], hashes[distinct_first], xp.uint32(_LAST))
    return by_hash[distinct_first], Duplicates(salt, hashes, representative[distinct_first], distinct)


def find(duplicates: Duplicates, codes: Int[Array, "queries columns"], live: Array) -> tuple[Array, Array]:
    """For each query, a representative, and whether its features equal its own."""
    hashes = _hash_rows(codes, duplicates.salt, live)
    first, second = (
        own[:, None] == theirs[None] for own, theirs in zip(hashes.T, duplicates.hashes.T.copy(), strict=True)
    )
    same = first & second
    return same.argmax(1), same.any(1)


def total(duplicates: Duplicates, values: Array) -> Array:
    """Sums over each group, held in its representative's row."""
    return segment_sum(values, duplicates.representative, len(values))
