"""The two-stage GP regression: a plain GP, whose residuals give a second its deep kernel and its noise."""

from typing import NamedTuple, Self

import jax
import numpy as np
from jaxtyping import Array, Float

from tfmjax.model.arrays import clip_gradient, exact_products, select, single, take
from tfmjax.model.backend import each, stop_gradient, xp
from tfmjax.model.context import Context, Groups
from tfmjax.model.deep_kernel import MESSAGES, DeepKernel, RowNoise
from tfmjax.model.features import Features
from tfmjax.model.gp import kernel as kernels
from tfmjax.model.gp import linalg
from tfmjax.model.gp.kernel import Distances, Hyperparameters, Kernel, Points, locate
from tfmjax.model.gp.marginal_likelihood import Means
from tfmjax.model.gp.posterior import Posterior, condition, extend, predict
from tfmjax.model.gp.updates import FirstStage
from tfmjax.model.residuals import (
    NEIGHBOURHOOD,
    Neighbourhood,
    Residuals,
    describe_residuals,
    nearby_moments,
    neighbourhood,
    relative_error,
    summarise,
)
from tfmjax.model.targets import KNOTS, UNWARPED, Knots


class Outputs(NamedTuple):
    """What the final GP regresses, all under one kernel."""

    warped: Float[Array, " rows"]
    plain: Float[Array, " rows"]
    score: Float[Array, " rows"]
    messages: Float[Array, "rows messages"]
    knots: Float[Array, "rows knots"]  # an indicator for each

    @classmethod
    def split(cls, matrix: Float[Array, "rows outputs"]) -> Self:
        targets, messages, knots = xp.split(matrix, [3, 3 + MESSAGES], axis=1)
        return cls(*targets.T, messages=messages, knots=knots)  # type: ignore[misc]


class Prediction(NamedTuple):
    means: Outputs
    variance: Float[Array, " rows"]
    first_stage_mean: Float[Array, " rows"]  # its arcsinh
    neighbourhood: Float[Array, "rows neighbourhood"]

    @classmethod
    def blank(cls, rows: int) -> Self:
        """What stands in for the GP when it is off."""
        means, around = (xp.zeros((rows, width), xp.float32) for width in (3 + MESSAGES + KNOTS, NEIGHBOURHOOD))
        return cls(Outputs.split(means), xp.ones(rows, xp.float32), xp.zeros(rows, xp.float32), around)


class Regression(NamedTuple):
    """All that a query needs from the two stages."""

    projection: Array
    first_points: Points
    first_kernel: Kernel
    first_coefficients: Array
    residuals: Residuals
    table_token: Array
    posterior: Posterior


def fit_regression(
    network: DeepKernel, context: Context, first: FirstStage, logs: Hyperparameters, table_token: Array
) -> tuple[Regression, Prediction]:
    """The regression, and a prediction for each context row that leaves out the row and its duplicates."""
    groups, used, representative = context.groups, context.duplicates.distinct, context.duplicates.representative
    y, means, bases = groups.warped[:, first.evidence.warp], first.evidence.left_out, context.features.softened
    first_points = locate(first.inputs, first.kernel)
    residuals = describe_residuals(y - means.warped, means, bases, used)

    def nearby(span: slice) -> Array:
        distance = kernels.summed_distances(take(first_points, span), first_points, first.kernel)
        return nearby_moments(residuals, single(distance), span)

    moments = xp.vstack(each(nearby, linalg.spans(len(y))))
    around = take(neighbourhood(residuals, means, bases, moments, left_out=True), representative)

    table_token = network.table(xp.concatenate([table_token, summarise(residuals, around, used)]))
    deep = network(around, table_token, residuals)
    logs, row = clip_gradient(
        (logs, network.noise(around, table_token, residuals, groups, context.target.knots, y)), 1.0
    )

    kernel = kernels.make_kernel(logs, context.columns)
    posterior, left_out, variance = condition(
        locate(first.inputs, kernel, deep), kernel, *_observations(groups, y, row, kernel), used
    )
    first_parts = first.state.projection, first_points, first.kernel, first.evidence.coefficients
    prediction = Prediction(
        Outputs.split(left_out[representative]), variance[representative], around.mean, around.stacked
    )
    return Regression(*first_parts, residuals, table_token, posterior), prediction


def _observations(groups: Groups, y: Array, row: RowNoise, kernel: Kernel) -> tuple[Array, Array]:
    """The final GP's outputs, and each row's noise."""
    outputs = Outputs(
        y + row.shift, groups.warped[:, UNWARPED], groups.score, row.messages.astype(y.dtype), groups.knot
    )
    noise = xp.exp(row.log_noise.astype(y.dtype)) * (kernel.nugget + kernel.noise / groups.weight)
    return xp.column_stack(outputs), noise


@exact_products
def locate_queries(network: DeepKernel, fitted: Regression, features: Features) -> tuple[Points, Neighbourhood, Means]:
    """New rows in the final GP's coordinates, and what the first stage says of them."""
    inputs, coefficients = kernels.make_inputs(features, fitted.projection), fitted.first_coefficients
    first = kernels.covariance(locate(inputs, fitted.first_kernel), fitted.first_points, fitted.first_kernel)
    parts = xp.stack([part @ coefficients for part in first.parts], axis=-1)
    warped, score = (parts.sum(-1) + kernels.MEAN_VARIANCE * coefficients.sum(0)[None]).T
    means = Means(warped, score, parts[:, 0])
    nearby = nearby_moments(fitted.residuals, single(xp.add(*first.distances)))
    around = neighbourhood(fitted.residuals, means, features.softened, nearby, left_out=False)
    return locate(inputs, fitted.posterior.kernel, network(around, fitted.table_token, fitted.residuals)), around, means


@exact_products
def predict_queries(network: DeepKernel, fitted: Regression, features: Features) -> tuple[Prediction, Distances]:
    """The prediction for each query, and its squared distances from the rows that the first stage has."""
    points, around, _ = locate_queries(network, fitted, features)
    outputs, variance, distances = predict(fitted.posterior, points)
    prediction = Prediction(Outputs.split(outputs), variance, around.mean, around.stacked)
    return prediction, take(distances, np.s_[:, : len(fitted.first_coefficients)])


@exact_products
def add_rows(
    network: DeepKernel, fitted: Regression, features: Features, groups: Groups, knots: Knots, warp: Array
) -> Regression:
    """Conditions the final GP on more rows. The first stage, and so the kernel, stay as they are."""
    (points, around, means), used = locate_queries(network, fitted, features), ~xp.isnan(groups.warped[:, warp])
    groups = select(used, groups, jax.tree.map(xp.ones_like, groups))
    y = groups.warped[:, warp]
    residuals = fitted.residuals._replace(error=relative_error(y - means.warped, fitted.residuals.size, used))
    row = network.noise(around, fitted.table_token, residuals, groups, knots, y)
    return fitted._replace(
        posterior=extend(fitted.posterior, points, *_observations(groups, y, row, fitted.posterior.kernel), used)
    )


@exact_products
def distances_among(fitted: Regression, left: slice, right: slice) -> Distances:
    """The squared distances between two runs of the context's rows."""
    points = fitted.posterior.points
    return stop_gradient(kernels.distances(take(points, left), take(points, right), fitted.posterior.kernel))
