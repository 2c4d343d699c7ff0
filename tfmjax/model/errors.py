"""The size of the GP's leave-one-out errors, which is the unit of all that follows, and the blend that lowers it."""

from typing import NamedTuple

from jaxtyping import Array, Float

from tfmjax.model.arrays import masked_mean, take
from tfmjax.model.backend import stop_gradient, vmap, xp
from tfmjax.model.context import Context
from tfmjax.model.regression import Prediction
from tfmjax.model.targets import Warp

_OPTIMISM = 0.01  # Leave-one-out errors read low by about this share, since the same rows chose the kernel.
_USUAL = 2  # standard deviations of the log variance


class ErrorScale(NamedTuple):
    """The table's warp, and its typical error in that warp."""

    warp: Warp
    size: Array  # the mean absolute error
    log_variance: Array  # the GP's own, on average
    usual_variance: Array  # what few of the context's own rows exceed
    distinct_rows: Array
    noise: Array
    blend_weight: Array  # the share of the global mean that leaves the least error
    blend_gain: Array  # the error without the global mean, over the error with it


def few_rows_error(rows: Array) -> Array:
    """The kernel can explain a handful of rows almost exactly, and their errors then mean little."""
    return 2 * xp.exp(-rows / 6)


def left_out_errors(context: Context, mean: Array, warp: Array) -> Float[Array, " rows"]:
    """A mean beyond a cap is no error for a row at the cap."""
    warped, valid = context.outcomes.warped[:, warp], context.outcomes.valid
    ends = xp.stack([xp.min(warped, where=valid, initial=0), xp.max(warped, where=valid, initial=0)])
    return warped - xp.clip(mean, *xp.where(xp.isinf(context.target.limits), context.target.limits, ends))


def blend(prediction: Prediction, global_mean: Float[Array, " rows"], warp: Warp, weight: Array) -> Prediction:
    """Moves a local expert's means towards the sparse GP's, where there is one.

    That is a mean of the warped target, and so nearer the median. The plain mean keeps its distance from it.
    """
    means = prediction.means
    gap = warp.apply(global_mean) - means.warped
    warped = means.warped + weight * xp.where(xp.isfinite(gap), gap, 0)
    plain = means.plain + (warp.invert(warped) - warp.invert(means.warped))
    return prediction._replace(means=means._replace(warped=warped, plain=plain))


def measure_errors(context: Context, left_out: Prediction, warp: Array, noise: Array) -> ErrorScale:
    valid, chosen = context.outcomes.valid, take(context.target.warps, warp)

    def mean_error(weight: Array) -> Array:
        mean = blend(left_out, context.global_mean, chosen, weight).means.warped
        return masked_mean(xp.abs(left_out_errors(context, mean, warp)), valid)

    weights = xp.linspace(0, 1, 11, dtype=left_out.variance.dtype)
    errors = vmap(mean_error)(weights) + 1e-6
    best = (errors * (1 - _OPTIMISM * weights)).argmin()
    size = errors[best] + few_rows_error(valid.sum().astype(errors.dtype))
    logs = xp.log(left_out.variance)
    log_variance = masked_mean(logs, valid)
    usual = xp.exp(log_variance + _USUAL * xp.sqrt(masked_mean((logs - log_variance) ** 2, valid)))
    distinct = context.duplicates.distinct.sum().astype(size.dtype)
    blending = weights[best], errors[0] / errors[best]
    return ErrorScale(chosen, size, log_variance, usual, distinct, stop_gradient(noise), *blending)
