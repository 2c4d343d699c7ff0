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
from tfmjax.model.covariance import LINEAR, Covariance, Metric, Points, Settings, by_column, covariance, with_noise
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
    distance: Float[Array, "rows rows"]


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


def _slopes(kernel: Covariance, used: Array) -> list[Array]:
    pairs = used[:, None] & used[None] & ~jnp.eye(len(used), dtype=bool)
    return [jnp.where(pairs, slope, 0) for slope in kernel.slopes]


def _fit(kernel: Covariance, points: Points, metric: Metric, alpha: Array, used: Array) -> tuple[_Terms, Array]:
    """The fit terms of the coordinates' weights, and the fitted function's slopes, which share their products."""
    x, shared, private = points.shared, [], []
    slopes = (metric.shared[LINEAR] * (alpha @ x))[None]
    for part, slope in enumerate(_slopes(kernel, used)):
        pull = slope @ alpha
        towards = slope @ (alpha[:, None] * x) - pull[:, None] * x
        shared.append(4 * alpha @ (x * towards))
        private.append(-4 * (alpha * pull) @ points.private)
        slopes = slopes + 2 * metric.shared[part][None] * towards
    return ([*shared, 2 * (alpha @ x) ** 2], [*private, 2 * alpha**2 @ points.private]), slopes


def _complexity(kernel: Covariance, points: Points, precision: Array, used: Array) -> _Terms:
    x, shared, private = points.shared, [], []
    for slope in _slopes(kernel, used):
        pull = precision * slope
        total = pull.sum(1)
        shared.append(4 * (x * (pull @ x - total[:, None] * x)).sum(0))
        private.append(-4 * total @ points.private)
    return [*shared, 2 * (x * (precision @ x)).sum(0)], [*private, 2 * jnp.diag(precision) @ points.private]


def weigh(
    points: Points, groups: Groups, used: Array, metric: Metric, columns: Columns, target: Target, may_warp: Array
) -> Evidence:
    """Solves for the `used` groups of twins, under every warp at once."""
    kernel = covariance(points, None, metric)
    noises = metric.variances[2] * jnp.ones_like(groups.weight), metric.variances[3] / groups.weight
    root = linalg.inverse_root(with_noise(kernel, noises[0] + noises[1], used))
    precision = jnp.where(used[:, None] & used[None], linalg.square(root), 0)
    leverage = jnp.where(used, jnp.diag(precision), 1)
    targets = jnp.where(used[:, None], jnp.column_stack([groups.warped, groups.score]), 0)
    alphas = linalg.solve(root, targets)
    left_out = targets - alphas / leverage[:, None]

    errors = jnp.log(_errors(target, targets[:, :WARPS], left_out[:, :WARPS], used))
    count = used.sum().astype(errors.dtype)
    toll = jnp.where(may_warp, 0.1 / jnp.sqrt(count), jnp.inf)
    warp = jnp.argmin(errors + jnp.where(jnp.arange(WARPS) > 0, toll, 0))
    alpha, residual = alphas[:, warp], alphas[:, warp] / leverage
    amplitude = (targets[:, warp] @ alpha + 1) / (count + 1)

    fitted = [part @ alpha for part in kernel.parts]
    influence = [(part * precision).sum(1) for part in kernel.parts]
    scatter, repeats = (jnp.where(used, v, 0).sum() for v in (groups.scatter[:, warp], groups.count - 1))
    variance_fit = [alpha @ fitted[0], alpha @ fitted[1], alpha**2 @ noises[0], alpha**2 @ noises[1]]
    variance_fit[3] += scatter / metric.variances[3]
    variance_cost = [influence[0].sum(), influence[1].sum(), *(jnp.diag(precision) @ noise for noise in noises)]
    variance_cost[3] += repeats
    fit_terms, slopes = _fit(kernel, points, metric, alpha, used)
    fit = _as_settings(fit_terms, variance_fit, metric, columns)

    sizes = jnp.stack([amplitude, masked_mean(residual**2, used), masked_mean(jnp.abs(residual), used) ** 2])
    quality = [jnp.log(sizes + 1e-12) / 5, jnp.tanh(5 * (errors - errors[warp])), jnp.arange(WARPS) == warp]
    parts = [mean - own * residual for mean, own in zip(fitted, influence, strict=True)]
    return Evidence(
        fit=jax.tree.map(lambda term: term / single(amplitude), fit),
        complexity=_as_settings(_complexity(kernel, points, precision, used), variance_cost, metric, columns),
        amplitude=single(amplitude),
        warp=warp,
        log_error=single(jnp.log(sizes[2] + 1e-12) / 2),
        quality=jnp.concatenate([single(part) for part in quality]),
        slopes=jnp.where(used[:, None], slopes, 0),
        coefficients=jnp.column_stack([alpha, alphas[:, WARPS]]),
        left_out=jnp.column_stack([left_out[:, warp], left_out[:, WARPS], *parts]),
        distance=single(kernel.distances[0] + kernel.distances[1]),
    )
