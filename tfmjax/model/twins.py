"""Twins: rows with equal features. The solver sees each group once, so that copies cannot vouch for each other."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Int, UInt32

_LAST = jnp.iinfo(jnp.uint32).max


class Twins(NamedTuple):
    """The context in its canonical order: one leader for each group, then the other rows, then padding."""

    salt: UInt32[Array, " columns"]
    prints: UInt32[Array, "rows 2"]
    leader: Int[Array, " rows"]
    leads: Bool[Array, " rows"]


def _scramble(bits: Array, seed: int) -> Array:
    bits = bits.astype(jnp.uint32) + jnp.uint32(seed)
    for shift, multiplier in ((16, 0x7FEB352D), (15, 0x846CA68B)):
        bits = (bits ^ (bits >> shift)) * jnp.uint32(multiplier)
    return bits ^ (bits >> 16)


def _fingerprints(codes: Array, salt: Array, live: Array) -> Array:
    """Two hashes of each row, which the order of the columns does not change."""
    salted = _scramble(codes, 1) ^ salt[None]
    hashes = [jnp.where(live[None], _scramble(salted, seed), 0).sum(1, dtype=jnp.uint32) for seed in (2, 0x9E3779B9)]
    return jnp.stack(hashes, axis=1) >> 1


def group(codes: Int[Array, "rows columns"], target_codes: Array, valid: Array, live: Array) -> tuple[Array, Twins]:
    """The order that makes the context canonical, and its groups in that order.

    The order is by hash, so any run of leaders is a random sample that the rows' first order did not affect.
    """
    pairs = _scramble(_scramble(codes, 3) ^ _scramble(target_codes, 4)[:, None], 5)
    salt = jnp.where(valid[:, None], pairs, 0).sum(0, dtype=jnp.uint32)
    prints = jnp.where(valid[:, None], _fingerprints(codes, salt, live), jnp.uint32(_LAST))
    place = jnp.arange(len(codes), dtype=jnp.int32)
    by_hash = jnp.lexsort((target_codes, prints[:, 1], prints[:, 0]))
    prints = prints[by_hash]
    leads = valid[by_hash] & ((place == 0) | (prints != jnp.roll(prints, 1, axis=0)).any(1))
    leader = jnp.cumsum(leads.astype(jnp.int32)) - 1
    leaders_first = jnp.argsort(~leads, stable=True)
    leads = leads[leaders_first]
    prints = jnp.where(leads[:, None], prints[leaders_first], jnp.uint32(_LAST))
    return by_hash[leaders_first], Twins(salt, prints, leader[leaders_first], leads)


def find(twins: Twins, codes: Int[Array, "queries columns"], live: Array) -> tuple[Array, Array]:
    """For each query, a leader, and whether that leader's features equal its own."""
    prints = _fingerprints(codes, twins.salt, live)
    same = (prints[:, None] == twins.prints[None]).all(-1)
    return same.argmax(1), same.any(1)


def total(twins: Twins, values: Array) -> Array:
    """Sums over each group, held in the leader's row."""
    return jax.ops.segment_sum(values, twins.leader, num_segments=len(values))
