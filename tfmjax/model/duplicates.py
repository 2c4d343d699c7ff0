"""Duplicates: rows with equal features. The GP sees each group once, so that copies cannot vouch for each other."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Int, UInt32

_LAST = jnp.iinfo(jnp.uint32).max


class Duplicates(NamedTuple):
    """The context in its canonical order: one representative for each group, then the other rows, then padding."""

    salt: UInt32[Array, " columns"]
    hashes: UInt32[Array, "rows 2"]
    representative: Int[Array, " rows"]
    distinct: Bool[Array, " rows"]  # true for the representatives


def _scramble(bits: Array, seed: int) -> Array:
    bits = bits.astype(jnp.uint32) + jnp.uint32(seed)
    for shift, multiplier in ((16, 0x7FEB352D), (15, 0x846CA68B)):
        bits = (bits ^ (bits >> shift)) * jnp.uint32(multiplier)
    return bits ^ (bits >> 16)


def _hash_rows(codes: Array, salt: Array, live: Array) -> Array:
    """Two hashes of each row, which the order of the columns does not change."""
    salted = _scramble(codes, 1) ^ salt[None]
    halves = [jnp.where(live[None], _scramble(salted, seed), 0).sum(1, dtype=jnp.uint32) for seed in (2, 0x9E3779B9)]
    return jnp.stack(halves, axis=1) >> 1


def group(
    codes: Int[Array, "rows columns"], target_codes: Array, valid: Array, live: Array
) -> tuple[Array, Duplicates]:
    """The order that makes the context canonical, and its groups in that order.

    The order is by hash, so any run of representatives is a random sample that the rows' first order did not affect.
    """
    pairs = _scramble(_scramble(codes, 3) ^ _scramble(target_codes, 4)[:, None], 5)
    salt = jnp.where(valid[:, None], pairs, 0).sum(0, dtype=jnp.uint32)
    hashes = jnp.where(valid[:, None], _hash_rows(codes, salt, live), jnp.uint32(_LAST))
    place = jnp.arange(len(codes), dtype=jnp.int32)
    by_hash = jnp.lexsort((target_codes, hashes[:, 1], hashes[:, 0]))
    hashes = hashes[by_hash]
    distinct = valid[by_hash] & ((place == 0) | (hashes != jnp.roll(hashes, 1, axis=0)).any(1))
    representative = jnp.cumsum(distinct.astype(jnp.int32)) - 1
    distinct_first = jnp.argsort(~distinct, stable=True)
    distinct = distinct[distinct_first]
    hashes = jnp.where(distinct[:, None], hashes[distinct_first], jnp.uint32(_LAST))
    return by_hash[distinct_first], Duplicates(salt, hashes, representative[distinct_first], distinct)


def find(duplicates: Duplicates, codes: Int[Array, "queries columns"], live: Array) -> tuple[Array, Array]:
    """For each query, a representative, and whether its features equal its own."""
    hashes = _hash_rows(codes, duplicates.salt, live)
    same = (hashes[:, None] == duplicates.hashes[None]).all(-1)
    return same.argmax(1), same.any(1)


def total(duplicates: Duplicates, values: Array) -> Array:
    """Sums over each group, held in its representative's row."""
    return jax.ops.segment_sum(values, duplicates.representative, num_segments=len(values))
