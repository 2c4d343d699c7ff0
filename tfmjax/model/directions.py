"""Directions across columns along which the fitted function changes most: the kernel's oblique coordinates."""

import jax.numpy as jnp
from jaxtyping import Array, Float

from tfmjax.model.cells import Cells, Columns
from tfmjax.model.covariance import by_column
from tfmjax.model.layers import masked_mean


def outer_products(slopes: Array, cells: Cells, used: Array, projection: Array, columns: Columns) -> Array:
    """Mean outer products of the function's gradient in the z-scores: about its mean, and about zero."""
    z = cells.bases[..., 0]
    bases, _, projected = by_column(slopes, columns)
    average_derivative = masked_mean(cells.bases * z[..., None], used)
    gradient = (bases * average_derivative[None]).sum(-1) + projected @ projection.T
    varying = jnp.where(used[:, None], gradient - masked_mean(gradient, used)[None], 0)
    products = jnp.stack([varying.T @ varying, gradient.T @ gradient])
    return products / (jnp.trace(products, axis1=1, axis2=2)[:, None, None] + 1e-20)


def project(products: Float[Array, "2 columns columns"], cells: Cells, used: Array) -> Array:
    """Two projections of the z-scores, each of unit total variance.

    The first has the varying gradient's outer product as its metric, and so keeps weak directions. The second has
    the square of the whole gradient's, and so keeps the leading ones.
    """
    ridge = (1e-9 if products.dtype == jnp.float64 else 1e-5) * jnp.eye(products.shape[-1], dtype=products.dtype)
    maps = jnp.linalg.cholesky(products[0] + ridge), products[1]
    variances = [masked_mean(((cells.bases[..., 0] @ m) ** 2).sum(1), used) for m in maps]
    return jnp.concatenate([m / jnp.sqrt(v + 1e-6) for m, v in zip(maps, variances, strict=True)], axis=1)
