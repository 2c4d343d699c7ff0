"""Whole functions drawn from the posterior, less its mean, in time linear in the rows that they are read at.

Each is a draw from the prior, in random Fourier features, corrected by Matheron's rule (Wilson et al., 2020).
"""

from typing import NamedTuple

import numpy as np
from jaxtyping import Array, Float

from tfmjax.model.arrays import at_least, cast, exact_products, masked_mean
from tfmjax.model.backend import masked, xp
from tfmjax.model.gp import kernel as kernels
from tfmjax.model.gp import linalg
from tfmjax.model.gp.kernel import LINEAR, ROUGH, SMOOTH, Kernel, Points
from tfmjax.model.gp.posterior import Posterior

PATHS = 256
_FEATURES = 384
_FREEDOM = ((5,), (1,))  # A Matérn kernel's spectrum is Student's t, with twice its order as degrees of freedom.


class Draws(NamedTuple):
    """The random numbers behind the paths. A leading axis is for the smooth and the rough part."""

    directions: Float[Array, "2 coordinates features"]
    squared_frequencies: Float[Array, "2 features"]
    phases: Float[Array, "2 features"]
    waves: Float[Array, "2 features paths"]
    slopes: Float[Array, "coordinates paths"]
    intercepts: Float[Array, " paths"]
    noise: Float[Array, "rows paths"]

    @classmethod
    def of(cls, posterior: Posterior, random: np.random.Generator) -> "Draws":
        (rows, coordinates), normal = posterior.points.extended.shape, random.standard_normal
        spectrum = 1 / random.chisquare(_FREEDOM, (2, _FEATURES)), random.uniform(0, 2 * np.pi, (2, _FEATURES))
        weights = (normal((*shape, PATHS)) for shape in ((2, _FEATURES), (coordinates,), (), (rows,)))
        return cast(cls._make([normal((2, coordinates, _FEATURES)), *spectrum, *weights]), posterior.noise.dtype)


def _prior(draws: Draws, points: Points, kernel: Kernel) -> tuple[Array, Array]:
    """The paths at some rows, and the variance that the rows' private coordinates leave to each alone."""
    assert points.amplitude is not None
    scaled = [
        points.extended * xp.sqrt(kernels.part_weights(points, kernel, part))[None] for part in range(kernels.PARTS)
    ]
    private = at_least(points.lengths - xp.column_stack([xp.vecdot(each, each) for each in scaled]), 0)
    values = scaled[LINEAR] @ draws.slopes + kernels.MEAN_VARIANCE**0.5 * draws.intercepts[None]
    own = private[:, LINEAR]
    for part in (SMOOTH, ROUGH):
        squares, size = draws.squared_frequencies[part][None], points.amplitude[:, part] * kernel.signal[part] ** 0.5
        shared = xp.exp(-private[:, part, None] * squares / 2)
        waves = xp.cos(scaled[part] @ draws.directions[part] * xp.sqrt(squares) + draws.phases[part][None])
        values = values + (2 / _FEATURES) ** 0.5 * size[:, None] * (shared * waves @ draws.waves[part])
        own = own + size**2 * (1 - (shared**2).mean(1))
    return values, own


@exact_products
def coefficients(posterior: Posterior, draws: Draws) -> Float[Array, "rows paths"]:
    """Those of the regression on each path's own noisy values at the context's rows."""
    values, own = _prior(draws, posterior.points, posterior.kernel)
    noise = own + posterior.noise + kernels.jitter(kernels.prior_variance(posterior.points, posterior.kernel))
    return linalg.solve(posterior.root, masked(values + xp.sqrt(noise)[:, None] * draws.noise, posterior.used[:, None]))


@exact_products
def loadings(posterior: Posterior, draws: Draws, solved: Array, queries: Points) -> Float[Array, "queries paths"]:
    """The paths, scaled so that two rows' product is their outcomes' correlation. `solved` are `coefficients`."""
    cross = kernels.covariance(queries, posterior.points, posterior.kernel).total
    values, own = _prior(draws, queries, posterior.kernel)
    noise = 1 / masked_mean(1 / posterior.noise, posterior.used)
    values = (values - cross @ solved) / PATHS**0.5
    return values / xp.sqrt(xp.vecdot(values, values) + own + noise)[:, None]
