"""The active subspace: directions across columns along which the fitted function changes most."""

from jaxtyping import Array, Float

from tfmjax.model.arrays import masked_mean
from tfmjax.model.backend import xp
from tfmjax.model.features import Columns, Features
from tfmjax.model.gp.kernel import by_column


def outer_products(slopes: Array, features: Features, used: Array, projection: Array, columns: Columns) -> Array:
    """Mean outer products of the function's gradient in the z-scores: about its mean, and about zero."""
    bases, _, projected = by_column(slopes, columns)
    average_derivative = masked_mean(features.bases * features.z_score[..., None], used)
    gradient = (bases * average_derivative[None]).sum(-1) + projected @ projection.T
    varying = xp.where(used[:, None], gradient - masked_mean(gradient, used)[None], 0)
    products = xp.stack([varying.T @ varying, gradient.T @ gradient])
    return products / (xp.trace(products, axis1=1, axis2=2)[:, None, None] + 1e-20)


def project(products: Float[Array, "2 columns columns"], features: Features, used: Array) -> Array:
    """Two projections of the z-scores, each of unit total variance.

    The first has the varying gradient's outer product as its metric, and so keeps weak directions. The second has
    the square of the whole gradient's, and so keeps the leading ones.
    """
    varying, whole = products
    ridge = (1e-9 if products.dtype == xp.float64 else 1e-5) * xp.eye(len(whole), dtype=products.dtype)
    maps = xp.linalg.cholesky(varying + ridge), whole
    variances = [masked_mean(((features.z_score @ m) ** 2).sum(1), used) for m in maps]
    return xp.concatenate([m / xp.sqrt(v + 1e-6) for m, v in zip(maps, variances, strict=True)], axis=1)


def relevance(projection: Float[Array, "columns directions"]) -> Float[Array, " columns"]:
    """The fitted function's typical slope in each column, over that in the steepest."""
    squares = xp.maximum(xp.diagonal(projection, len(projection)), 0)
    return xp.sqrt(squares / (squares.max() + 1e-30))
