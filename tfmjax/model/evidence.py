"""One solve, and what it says about each setting.

The gradient of the log marginal likelihood in a setting is half the difference of two terms: how much the fit
uses the setting, and how much complexity it costs. Their ratio says which way the setting should move, and how far.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from tfmjax.model import linalg
from tfmjax.model.cells import Columns
from tfmjax.model.context import Groups
from tfmjax.model.covariance import (
    LINEAR,
    Covariance,
    Metric,
    Points,
    Settings,
    among,
    by_column,
    least_noise,
    locate,
    on_diagonal,
    own_covariance,
    prior_variance,
    with_noise,
)
from tfmjax.model.layers import masked_mean, single
from tfmjax.model.targets import WARPS, Target

QUALITY = 2 * WARPS + 3
_Terms = tuple[list[Array], list[Array]]  # for each part: of the shared coordinates, and of the private ones


class Evidence(NamedTuple):
    fit: Settings
    complexity: Settings
    amplitude: Array  # the factor on the whole kernel that fits best
    warp: Array  # the index of the warp with the least leave-one-out error
    log_error: Array  # of that warp, in its own units
    quality: Float[Array, " quality"]
    slopes: Float[Array, "rows features"]  # of the fitted function, in each coordinate
    coefficients: Float[Array, "rows 2"]  # for the warped target and for its normal rank
    left_out: Float[Array, "rows 5"]  # means of the warped target, its normal rank, and the kernel's three parts
    headroom: Array  # the noise, over the least that the working precision allows


def _errors(target: Target, targets: Array, left_out: Array, used: Array) -> Array:
    """Each warp's mean absolute leave-one-out error, in the target's own units."""
    warps = jax.tree.map(lambda field: field[None], target.warps)
    # Unclipped, a warp would win on a bounded target merely by flattening the means that overshoot the bound.
    means = jnp.clip(warps.invert(left_out), target.knots.values[0], target.knots.values[-1])
    return masked_mean(jnp.abs(means - warps.invert(targets)), used) + 1e-9


def _as_settings(terms: _Terms, variances: list[Array], metric: Metric, columns: Columns) -> Settings:
    shared, private = terms
    bases, levels, projections = by_column(jnp.stack(shared) * metric.shared, columns)
    levels = levels @ columns.slot_columns.astype(levels.dtype) + jnp.stack(private) * metric.private
    return Settings(
        single(jnp.concatenate([bases, levels[..., None]], axis=-1)),
        single(projections.reshape(len(bases), 2, -1).sum(-1)),
        single(jnp.stack(variances)),
    )


def _slopes(kernel: list[Covariance], used: Array) -> list[linalg.Panels]:
    """Those of each distance part, between distinct rows."""
    return [
        tuple(jnp.where(on_diagonal(linalg.span(slope)), 0, among(slope, used)) for slope in part)
        for part in zip(*(panel.slopes for panel in kernel), strict=True)
    ]


def _elementwise(left: linalg.Panels, right: linalg.Panels) -> linalg.Panels:
    return jax.tree.map(jnp.multiply, left, right)


def _fit(slopes: list[linalg.Panels], points: Points, metric: Metric, alpha: Array) -> tuple[_Terms, Array]:
    """The fit terms of the coordinates' weights, and the fitted function's gradient, which shares their products."""
    x, shared, private = points.shared, [], []
    gradient = (metric.shared[LINEAR] * (alpha @ x))[None]
    for part, slope in enumerate(slopes):
        pull, weighted = linalg.multiply(slope, alpha), alpha[:, None] * x
        shared.append(4 * (linalg.quadratic(slope, weighted) - (alpha * pull) @ x**2))
        private.append(-4 * (alpha * pull) @ points.private)
        gradient += 2 * metric.shared[part][None] * (linalg.multiply(slope, weighted) - pull[:, None] * x)
    return ([*shared, 2 * (alpha @ x) ** 2], [*private, 2 * alpha**2 @ points.private]), gradient


def _complexity(slopes: list[linalg.Panels], points: Points, precision: linalg.Panels, diagonal: Array) -> _Terms:
    x, shared, private = points.shared, [], []
    for slope in slopes:
        pull = _elementwise(precision, slope)
        total = linalg.row_sums(pull)
        shared.append(4 * (linalg.quadratic(pull, x) - total @ x**2))
        private.append(-4 * total @ points.private)
    return [*shared, 2 * linalg.quadratic(precision, x)], [*private, 2 * diagonal @ points.private]


def weigh(
    points: Points, groups: Groups, used: Array, metric: Metric, columns: Columns, target: Target, may_warp: Array
) -> Evidence:
    """Solves for the `used` groups of twins, under every warp at once."""
    sites = locate(points, metric)
    kernel, floor = own_covariance(sites, metric), least_noise(prior_variance(sites, metric))
    noises = metric.variances[2] * jnp.ones_like(groups.weight), metric.variances[3] / groups.weight
    root = linalg.inverse_root(with_noise(kernel, noises[0] + noises[1] + floor, used))
    precision, leverage = tuple(among(panel, used) for panel in linalg.square(root)), linalg.inverse_diagonal(root)
    diagonal, slopes = jnp.where(used, leverage, 0), _slopes(kernel, used)
    targets = jnp.where(used[:, None], jnp.column_stack([groups.warped, groups.score]), 0)
    alphas = linalg.solve(root, targets)
    left_out = targets - alphas / leverage[:, None]

    errors = jnp.log(_errors(target, targets[:, :WARPS], left_out[:, :WARPS], used))
    count = used.sum().astype(errors.dtype)
    toll = jnp.where(may_warp, 0.1 / jnp.sqrt(count), jnp.inf)
    warp = jnp.argmin(errors + jnp.where(jnp.arange(WARPS) > 0, toll, 0)).astype(jnp.int32)
    alpha, residual = alphas[:, warp], alphas[:, warp] / leverage
    amplitude = (targets[:, warp] @ alpha + 1) / (count + 1)

    kernel_parts = list(zip(*(panel.parts for panel in kernel), strict=True))
    fitted = [linalg.multiply(part, alpha) for part in kernel_parts]
    influence = [linalg.row_sums(_elementwise(part, precision)) for part in kernel_parts]
    scatter, repeats = (jnp.where(used, v, 0).sum() for v in (groups.scatter[:, warp], groups.count - 1))
    variance_fit = [alpha @ fitted[0], alpha @ fitted[1], alpha**2 @ noises[0], alpha**2 @ noises[1]]
    variance_fit[3] += scatter / metric.variances[3]
    variance_cost = [influence[0].sum(), influence[1].sum(), *(diagonal @ noise for noise in noises)]
    variance_cost[3] += repeats
    fit_terms, gradient = _fit(slopes, points, metric, alpha)
    fit = _as_settings(fit_terms, variance_fit, metric, columns)

    sizes = jnp.stack([amplitude, masked_mean(residual**2, used), masked_mean(jnp.abs(residual), used) ** 2])
    quality = [jnp.log(sizes + 1e-12) / 5, jnp.tanh(5 * (errors - errors[warp])), jnp.arange(WARPS) == warp]
    parts = [mean - own * residual for mean, own in zip(fitted, influence, strict=True)]
    return Evidence(
        fit=jax.tree.map(lambda term: term / single(amplitude), fit),
        complexity=_as_settings(_complexity(slopes, points, precision, diagonal), variance_cost, metric, columns),
        amplitude=single(amplitude),
        warp=warp,
        log_error=single(jnp.log(sizes[2] + 1e-12) / 2),
        quality=jnp.concatenate([single(part) for part in quality]),
        slopes=jnp.where(used[:, None], gradient, 0),
        coefficients=jnp.column_stack([alpha, alphas[:, WARPS]]),
        left_out=jnp.column_stack([left_out[:, warp], left_out[:, WARPS], *parts]),
        headroom=single(metric.variances[2:].sum() / masked_mean(floor, used)),
    )
