"""The GP's posterior for several outputs at once: at each context row with its duplicates left out, and at queries."""

from typing import NamedTuple

import jax
from jaxtyping import Array, Bool, Float

from tfmjax.model.backend import masked, stop_gradient, xp
from tfmjax.model.gp import linalg
from tfmjax.model.gp.kernel import Distances, Kernel, Points, covariance, jitter, noisy_gram, prior_variance

# Variances and distances only inform the networks, and their gradients would cost more than they tell.
_frozen = stop_gradient


class Posterior(NamedTuple):
    kernel: Kernel
    points: Points
    used: Bool[Array, " rows"]
    outputs: Float[Array, "rows outputs"]
    noise: Float[Array, " rows"]
    root: linalg.Panels  # of the inverse of the noisy Gram matrix
    coefficients: Float[Array, "rows outputs"]


def _observed_variance(latent: Array, prior: Array, kernel: Kernel) -> Array:
    return _frozen(xp.maximum(latent, 0) + jitter(prior) + kernel.nugget + kernel.noise)


def condition(
    points: Points, kernel: Kernel, outputs: Float[Array, "rows outputs"], noise: Array, used: Array
) -> tuple[Posterior, Array, Array]:
    """The posterior, and each row's leave-one-out means and variance (Rasmussen and Williams, 2006, eq. 5.12)."""
    prior, outputs = prior_variance(points, kernel), xp.where(used[:, None], outputs, 0)
    matrix = noisy_gram(points, kernel, noise, used)
    root = linalg.inverse_root(_frozen(matrix))
    coefficients, leverage = linalg.differentiable_solve(matrix, root, outputs)
    variance = _observed_variance(1 / leverage - noise - jitter(prior), prior, kernel)
    return (
        Posterior(kernel, points, used, outputs, noise, root, coefficients),
        outputs - coefficients / leverage[:, None],
        variance,
    )


def extend(posterior: Posterior, points: Points, outputs: Array, noise: Array, used: Array) -> Posterior:
    """The posterior given more rows, in time quadratic in those that it has. The factorisation only gains panels."""
    old, kernel = (posterior.points, posterior.used, posterior.outputs, posterior.noise), posterior.kernel
    new = points, used, xp.where(used[:, None], outputs, 0), noise
    points, used, outputs, noise = jax.tree.map(lambda *parts: xp.concatenate(parts), old, new)
    root = linalg.inverse_root(noisy_gram(points, kernel, noise, used, len(posterior.used)), posterior.root)
    return Posterior(kernel, points, used, outputs, noise, root, linalg.solve(root, outputs))


def predict(posterior: Posterior, queries: Points) -> tuple[Array, Array, Distances]:
    """Each query's means and variance, and its squared distances from the context's rows."""
    between, prior = covariance(queries, posterior.points, posterior.kernel), prior_variance(queries, posterior.kernel)
    cross = masked(between.total, posterior.used[None])
    explained = sum(xp.vecdot(block, block) for block in linalg.whiten(posterior.root, cross))
    variance = _observed_variance(prior - explained, prior, posterior.kernel)
    return cross @ posterior.coefficients, variance, _frozen(between.distances)
