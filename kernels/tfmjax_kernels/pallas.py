"""What the Pallas kernels share: their gradient, and their place on a mesh of devices.

The gradient depends on the quantiles only through the signs of `y - q`. A kernel keeps those as it computes the loss,
so the backward pass never reads the quantiles, and XLA can fuse it into whatever consumes the gradient.
"""

import functools
import math
from types import ModuleType

import jax
import jax.numpy as jnp
from jax.sharding import PartitionSpec
from jaxtyping import Array

from tfmjax_kernels.reference import pinball
from tfmjax_kernels.slope import pinball_slope


@functools.partial(jax.custom_vjp, nondiff_argnums=(0, 1))
def weighted_pinball(
    kernel: ModuleType, interpret: bool, quantiles: Array, y: Array, levels: Array, weights: Array
) -> Array:
    (loss,) = _run(kernel, interpret, quantiles, y, levels, weights, keep_signs=False)
    return loss


def _forward(kernel: ModuleType, interpret: bool, *operands: Array) -> tuple[Array, tuple[Array, ...]]:
    loss, signs = _run(kernel, interpret, *operands, keep_signs=True)
    return loss, (signs, *operands)


def _backward(kernel: ModuleType, _: bool, residuals: tuple[Array, ...], cotangent: Array) -> tuple[Array | None, ...]:
    signs, quantiles, y, levels, weights = residuals
    # A sum of outer products fuses with the rest; a matrix product would be written to memory first.
    weight = sum(cotangent[:, score, None] * weights[None, score] for score in range(len(weights)))
    by_error = weight * pinball_slope(kernel.unpack_signs(signs, len(levels)), levels[None])
    # XLA drops this unless the weights themselves are differentiated.
    by_weights = jnp.sum(cotangent[:, :, None] * pinball(quantiles, y, levels)[:, None], axis=0)
    return (-by_error).astype(quantiles.dtype), by_error.sum(axis=1), None, by_weights


weighted_pinball.defvjp(_forward, _backward)


def _run(kernel: ModuleType, interpret: bool, *operands: Array, keep_signs: bool) -> tuple[Array, ...]:
    """XLA cannot partition a Pallas call, so each device of the ambient mesh is handed its own rows."""
    call = functools.partial(kernel.loss_and_signs, keep_signs=keep_signs, interpret=interpret)
    mesh = jax.sharding.get_abstract_mesh()
    axes = tuple(axis for axis in mesh.axis_names if axis not in mesh.manual_axes)
    if not axes:
        return call(*operands)
    whole = PartitionSpec()
    rows = whole if len(operands[0]) % math.prod(mesh.shape[axis] for axis in axes) else PartitionSpec(axes)
    specs = (rows, rows, whole, whole)
    return jax.shard_map(call, in_specs=specs, out_specs=rows, axis_names=set(axes), check_vma=False)(*operands)
