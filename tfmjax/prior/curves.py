"""Elementwise building blocks shared by the stages of the prior."""

import jax
import jax.numpy as jnp
from jax.typing import ArrayLike
from jaxtyping import Array

ACTIVATIONS = 9


def unit(values: Array) -> Array:
    """Zero mean and unit variance along the rows. A constant stays near zero."""
    centred = values - values.mean(0)
    return centred * jax.lax.rsqrt((centred**2).mean(0) + 1e-8)


def blend(first: Array, second: Array, share: ArrayLike) -> Array:
    """A sum in which `second` holds `share` of the variance, if the two are independent and of unit variance."""
    return jnp.sqrt(1 - share) * first + jnp.sqrt(share) * second


def to_uniform(values: Array) -> Array:
    """The normal distribution function, kept below one so that it can be cut into levels."""
    return jnp.clip(0.5 + 0.5 * jax.lax.erf(values * 0.5**0.5), 0, 1 - 1e-5)


def sine(angle: Array) -> Array:
    """The sine by a polynomial. XLA's own took half of the prior's time on a CPU."""
    turn = angle * (0.5 / jnp.pi)
    turn -= jnp.floor(turn + 0.5)
    square = turn**2
    series = 6.2831826 + square * (-16.208671 + square * (16.761003 + square * (-9.531045 + square * 3.058983)))
    return turn * (1 - 4 * square) * series


def cosine(angle: Array) -> Array:
    return sine(angle + jnp.pi / 2)


def activate(values: Array, kind: Array) -> Array:
    """One of `ACTIVATIONS` nonlinearities, chosen by `kind`, which broadcasts against the values."""
    others = (
        jnp.tanh(values),
        jnp.maximum(values, 0),
        0.5 * (values + jnp.sqrt(values**2 + 1)),
        jnp.abs(values),
        sine(1.5 * values),
        jnp.exp(-(values**2)),
        0.5 * values**2 / (1 + 0.1 * jnp.abs(values)),
        values / (jnp.abs(values) + 0.1),
    )
    for index, other in enumerate(others, start=1):
        values = jnp.where(kind == index, other, values)
    return values
