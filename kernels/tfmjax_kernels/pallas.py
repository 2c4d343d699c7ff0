"""What the Pallas kernels share: their gradient, and their place on a mesh of devices.

The gradient depends on the quantiles only through the signs of `y - q`. A kernel keeps those as it computes the loss,
so the backward pass never reads the quantiles.
"""

import functools
import math
from collections.abc import Callable
from types import ModuleType
from typing import Any

import jax
import jax.numpy as jnp
from jax.sharding import PartitionSpec
from jaxtyping import Array

from tfmjax_kernels.reference import pinball
from tfmjax_kernels.slope import error_gradient


@functools.partial(jax.custom_vjp, nondiff_argnums=(0, 1))
def weighted_pinball(
    kernel: ModuleType, interpret: bool, quantiles: Array, y: Array, levels: Array, weights: Array
) -> Array:
    (loss,) = _run(kernel.loss_and_signs, quantiles, y, levels, weights, keep_signs=False, interpret=interpret)
    return loss


def _forward(kernel: ModuleType, interpret: bool, *operands: Array) -> tuple[Array, tuple[Array, ...]]:
    loss, signs = _run(kernel.loss_and_signs, *operands, keep_signs=True, interpret=interpret)
    return loss, (signs, *operands)


def _backward(kernel: ModuleType, interpret: bool, residuals: tuple[Array, ...], cotangent: Array) -> tuple:
    signs, quantiles, y, levels, weights = residuals
    by_quantiles = _run(kernel.gradient, signs, cotangent, levels, weights, dtype=quantiles.dtype, interpret=interpret)
    # XLA drops each of these unless y or the weights are themselves differentiated.
    by_y = error_gradient(y[:, None] - quantiles.astype(y.dtype), cotangent, levels, weights).sum(axis=1)
    by_weights = jnp.sum(cotangent[:, :, None] * pinball(quantiles, y, levels)[:, None], axis=0)
    return by_quantiles, by_y, None, by_weights


weighted_pinball.defvjp(_forward, _backward)


def _run(function: Callable, *operands: Array, **options: object) -> Any:
    """XLA cannot partition a Pallas call, so each device of the ambient mesh is handed its own rows."""
    call = functools.partial(function, **options)
    mesh = jax.sharding.get_abstract_mesh()
    axes = tuple(axis for axis in mesh.axis_names if axis not in mesh.manual_axes)
    if not axes:
        return call(*operands)
    whole = PartitionSpec()
    rows = whole if len(operands[0]) % math.prod(mesh.shape[axis] for axis in axes) else PartitionSpec(axes)
    specs = (rows, rows, whole, whole)
    return jax.shard_map(call, in_specs=specs, out_specs=rows, axis_names=set(axes), check_vma=False)(*operands)
