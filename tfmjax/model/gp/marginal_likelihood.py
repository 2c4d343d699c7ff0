"""One GP solve, and what it says about each hyperparameter.

The gradient of the log marginal likelihood is half the difference of two terms: data fit and complexity (Rasmussen
and Williams, 2006, eq. 5.9). Their ratio says which way a hyperparameter should move, and how far.
"""

from typing import NamedTuple

import jax
from jaxtyping import Array, Float

from tfmjax.model.arrays import masked_mean, single
from tfmjax.model.backend import each, with_diagonal, xp
from tfmjax.model.context import Groups
from tfmjax.model.features import Columns
from tfmjax.model.gp import kernel as kernels
from tfmjax.model.gp import linalg
from tfmjax.model.gp.kernel import LINEAR, PARTS, ROUGH, SMOOTH, Hyperparameters, Inputs, Kernel, among
from tfmjax.model.targets import UNWARPED, WARPS, Target

QUALITY = 2 * WARPS + 3
_WARP_PENALTY = 0.1  # over the root of the rows: the log error that a warp must save to beat chance
# The absolute error alone rewards a warp for moving the mean to the median, and the kernel then settles on that warp.
_SQUARED_SHARE = 0.3
_Terms = tuple[list[Array], list[Array]]  # for each part: of the shared coordinates, and of the private ones


class Means(NamedTuple):
    """Posterior means of the warped target, of its normal score, and of each part of the kernel."""

    warped: Float[Array, " rows"]
    score: Float[Array, " rows"]
    parts: Float[Array, "rows parts"]


class Evidence(NamedTuple):
    fit: Hyperparameters
    complexity: Hyperparameters
    amplitude: Array  # the factor on the whole kernel that fits best
    warp: Array  # the index of the warp with the least leave-one-out error
    log_error: Array  # of that warp, in its own units
    quality: Float[Array, " quality"]  # a summary for the hyperparameter network
    slopes: Float[Array, "rows features"]  # of the fitted function, in each coordinate
    coefficients: Float[Array, "rows 2"]  # for the warped target and for its normal score
    left_out: Means
    headroom: Array  # the noise, over the jitter


def _log_errors(target: Target, targets: Array, left_out: Array, used: Array) -> Array:
    """The log of each warp's leave-one-out error, in the target's own units."""
    warps = jax.tree.map(lambda field: field[None], target.warps)
    # Unclipped, a warp would win on a bounded target merely by flattening the means that overshoot the bound.
    means = xp.clip(warps.invert(left_out), target.knots.values[0], target.knots.values[-1])
    errors = xp.abs(means - warps.invert(targets)) + 1e-9
    absolute, squared = (xp.log(masked_mean(each, used)) for each in (errors, errors**2))
    return (1 - _SQUARED_SHARE) * absolute + _SQUARED_SHARE * squared / 2


def _by_hyperparameter(terms: _Terms, variances: list[Array], kernel: Kernel, columns: Columns) -> Hyperparameters:
    shared, private = terms
    bases, levels, projections = kernels.by_column(xp.stack(shared) * kernel.shared, columns)
    levels = levels @ columns.slot_columns.astype(levels.dtype) + xp.stack(private) * kernel.private
    return Hyperparameters(
        single(xp.concatenate([bases, levels[..., None]], axis=-1)),
        single(projections.reshape(len(bases), 2, -1).sum(-1)),
        single(xp.stack(variances)),
    )


def _elementwise(left: linalg.Panels, right: linalg.Panels) -> linalg.Panels:
    return tuple(a * b for a, b in zip(left, right, strict=True))


def _fit(slopes: list[linalg.Panels], inputs: Inputs, kernel: Kernel, alpha: Array) -> tuple[_Terms, Array]:
    """The fit terms of the length-scales, and the fitted function's gradient, which shares their products."""
    x, shared, private = inputs.shared, [], []
    gradient, weighted = (kernel.shared[LINEAR] * (alpha @ x))[None], alpha[:, None] * x
    for part, slope in enumerate(slopes):
        pull = linalg.multiply(slope, alpha)
        towards = linalg.multiply(slope, weighted) - pull[:, None] * x
        shared.append(4 * (alpha @ (x * towards)))
        private.append(-4 * (alpha * pull) @ inputs.private)
        gradient = gradient + 2 * kernel.shared[part][None] * towards
    return ([*shared, 2 * (alpha @ x) ** 2], [*private, 2 * alpha**2 @ inputs.private]), gradient


def _complexity(slopes: list[linalg.Panels], inputs: Inputs, precision: linalg.Panels, diagonal: Array) -> _Terms:
    x, shared, private = inputs.shared, [], []
    for slope in slopes:
        pull = _elementwise(precision, slope)
        total = linalg.row_sums(pull)
        shared.append(4 * (linalg.quadratic(pull, x) - total @ x**2))
        private.append(-4 * total @ inputs.private)
    return [*shared, 2 * linalg.quadratic(precision, x)], [*private, 2 * diagonal @ inputs.private]


def _gram(points: kernels.Points, kernel: Kernel, variance: Array, used: Array) -> list[linalg.Panels]:
    """The matrix to invert, its three parts, and the two Matérn parts' slopes between distinct rows."""

    def panels(span: slice) -> tuple[Array, ...]:
        panel = kernels.gram_panel(points, kernel, span, slopes=True)
        slopes = (with_diagonal(among(slope, used), 0.0) for slope in panel.slopes or ())
        return kernels.with_noise(panel, variance, used), *panel.parts, *slopes

    return list(zip(*each(panels, linalg.spans(len(used))), strict=True))


def evaluate(
    inputs: Inputs, groups: Groups, used: Array, kernel: Kernel, columns: Columns, target: Target, may_warp: Array
) -> Evidence:
    """Solves for the `used` groups of duplicates, under every warp at once."""
    points = kernels.locate(inputs, kernel)
    jitter = kernels.jitter(prior := kernels.prior_variance(points, kernel))
    nugget, noise = kernel.nugget * xp.ones_like(groups.weight), kernel.noise / groups.weight
    matrix, *panels = _gram(points, kernel, prior + jitter + nugget + noise, used)
    parts, slopes, root = panels[:PARTS], panels[PARTS:], linalg.inverse_root(matrix)
    precision, leverage = tuple(among(panel, used) for panel in linalg.square(root)), linalg.inverse_diagonal(root)
    diagonal = xp.where(used, leverage, 0)
    targets = xp.where(used[:, None], xp.column_stack([groups.warped, groups.score]), 0)
    alphas = linalg.solve(root, targets)
    left_out = targets - alphas / leverage[:, None]

    errors = _log_errors(target, targets[:, :WARPS], left_out[:, :WARPS], used)
    count = used.sum().astype(errors.dtype)
    penalty = xp.where(may_warp, _WARP_PENALTY / xp.sqrt(count), xp.inf)
    warp = xp.argmin(errors + xp.where(xp.arange(WARPS) == UNWARPED, 0, penalty)).astype(xp.int32)
    alpha, residual = alphas[:, warp], alphas[:, warp] / leverage
    amplitude = (targets[:, warp] @ alpha + 1) / (count + 1)

    fitted = [linalg.multiply(part, alpha) for part in parts]
    influence = [linalg.row_sums(_elementwise(part, precision)) for part in parts]
    scatter, repeats = (xp.where(used, v, 0).sum() for v in (groups.scatter[:, warp], groups.size - 1))
    noise_fit, noise_cost = alpha**2 @ noise + scatter / kernel.noise, diagonal @ noise + repeats
    variance_fit = [alpha @ fitted[SMOOTH], alpha @ fitted[ROUGH], alpha**2 @ nugget, noise_fit]
    variance_cost = [influence[SMOOTH].sum(), influence[ROUGH].sum(), diagonal @ nugget, noise_cost]
    fit_terms, gradient = _fit(slopes, inputs, kernel, alpha)
    fit = _by_hyperparameter(fit_terms, variance_fit, kernel, columns)

    squared_error = masked_mean(xp.abs(residual), used) ** 2
    sizes = xp.stack([amplitude, masked_mean(residual**2, used), squared_error])
    quality = [xp.log(sizes + 1e-12) / 5, xp.tanh(5 * (errors - errors[warp])), xp.arange(WARPS) == warp]
    by_part = xp.column_stack([mean - own * residual for mean, own in zip(fitted, influence, strict=True)])
    return Evidence(
        fit=jax.tree.map(lambda term: term / single(amplitude), fit),
        complexity=_by_hyperparameter(_complexity(slopes, inputs, precision, diagonal), variance_cost, kernel, columns),
        amplitude=single(amplitude),
        warp=warp,
        log_error=single(xp.log(squared_error + 1e-12) / 2),
        quality=xp.concatenate([single(part) for part in quality]),
        slopes=xp.where(used[:, None], gradient, 0),
        coefficients=xp.column_stack([alpha, alphas[:, WARPS]]),
        left_out=Means(left_out[:, warp], left_out[:, WARPS], by_part),
        headroom=single((kernel.nugget + kernel.noise) / masked_mean(jitter, used)),
    )
