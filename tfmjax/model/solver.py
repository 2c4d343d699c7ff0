"""The final kernel regression. It forecasts every row without that row's twins, for context and queries alike."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from tfmjax.model import guide as guiding
from tfmjax.model import linalg
from tfmjax.model.cells import Cells
from tfmjax.model.context import Context
from tfmjax.model.covariance import (
    Distances,
    Metric,
    Settings,
    Sites,
    covariance,
    least_noise,
    locate,
    metric,
    own_covariance,
    place,
    prior_variance,
    summed_distances,
    with_noise,
)
from tfmjax.model.layers import clip_gradient, exact_products, side_by_side, single
from tfmjax.model.rounds import Pilot

# Variances and distances only inform the networks, and their gradients would cost more than they tell.
frozen = jax.lax.stop_gradient
FIRST_KNOT = 3 + guiding.MESSAGES


class Forecast(NamedTuple):
    means: Float[Array, "rows outputs"]  # the warped target, the plain one, its rank, messages, each knot's share
    variance: Float[Array, " rows"]
    surroundings: Float[Array, "rows surroundings"]


class Solution(NamedTuple):
    """All that a query needs from the two solves."""

    projection: Array
    pilot_sites: Sites
    pilot_metric: Metric
    pilot_coefficients: Array
    residuals: guiding.Residuals
    overview: Array
    metric: Metric
    sites: Sites
    root: linalg.Panels
    coefficients: Array


def soften(cells: Cells) -> Array:
    """Bases for the networks, which outliers must not swamp."""
    return 4 * jnp.tanh(single(cells.bases) / 4)


def _outcome(context: Context, warped: Array) -> Array:
    """For each group: its weight, its target, and its shares on any atom, on the lowest and on the highest."""
    knots = context.target.knots
    on_atom = single(context.groups.knot) * knots.atom[None]
    ends = on_atom[:, 0], on_atom[:, (knots.share > 0).sum() - 1]
    return side_by_side(
        jnp.log(context.groups.weight) / 2, jnp.arcsinh(warped), on_atom.sum(1), *(2 * end for end in ends)
    )


def solve(
    guide: guiding.Guide, context: Context, pilot: Pilot, settings: Settings, table_token: Array
) -> tuple[Solution, Forecast]:
    """The solution, and a leave-one-out forecast for each context row."""
    groups, leads, leader, evidence = context.groups, context.twins.leads, context.twins.leader, pilot.evidence
    warped, bases = groups.warped[:, evidence.warp], soften(context.cells)
    residuals = guiding.study(warped - evidence.left_out[:, 0], evidence.left_out, bases, leads)
    pilot_sites = locate(pilot.points, pilot.metric)
    distance = single(summed_distances(pilot_sites, pilot.metric))
    around = guiding.surroundings(residuals, evidence.left_out, bases, distance, left_out=True)[leader]
    overview = guide.overview(table_token, guiding.summarise(residuals, around, leads))
    guidance = guide(around, overview, residuals.size)
    amendments = guide.amend(around, overview, residuals, _outcome(context, warped))

    settings, (log_noise, shift, messages) = clip_gradient((settings, amendments), 1.0)
    final = metric(settings, context.columns)
    sites = locate(pilot.points, final, guidance)
    prior = prior_variance(sites, final)
    noise = jnp.exp(log_noise.astype(warped.dtype)) * (final.variances[2] + final.variances[3] / groups.weight)
    matrix = with_noise(own_covariance(sites, final), noise + least_noise(prior), leads)
    root = linalg.inverse_root(frozen(matrix))
    wanted = [warped + shift, groups.warped[:, 0], groups.score, messages, groups.knot]
    outputs = jnp.where(leads[:, None], jnp.column_stack([output.astype(warped.dtype) for output in wanted]), 0)
    coefficients, leverage = linalg.differentiable_solve(matrix, root, outputs)

    means = outputs - coefficients / leverage[:, None]
    variance = _with_noise(1 / leverage - noise - least_noise(prior), prior, final)
    forecast = Forecast(means[leader], frozen(variance[leader]), around)
    pilot_parts = pilot.projection, pilot_sites, pilot.metric, evidence.coefficients
    final_parts = final, sites, root, coefficients
    return Solution(*pilot_parts, residuals, overview, *final_parts), forecast


def _with_noise(latent: Array, prior: Array, metric: Metric) -> Array:
    return jnp.maximum(latent, 0) + least_noise(prior) + metric.variances[2] + metric.variances[3]


@exact_products
def forecast(guide: guiding.Guide, solution: Solution, cells: Cells, leads: Array) -> tuple[Forecast, Distances]:
    """The forecast for each query, and its squared distances from the context's rows."""
    points, coefficients = place(cells, solution.projection), solution.pilot_coefficients
    pilot = covariance(locate(points, solution.pilot_metric), solution.pilot_sites, solution.pilot_metric)
    means = jnp.column_stack([pilot.total @ coefficients, *(part @ coefficients[:, 0] for part in pilot.parts)])
    around = guiding.surroundings(
        solution.residuals, means, soften(cells), single(jnp.add(*pilot.distances)), left_out=False
    )

    sites = locate(points, solution.metric, guide(around, solution.overview, solution.residuals.size))
    kernel, prior = covariance(sites, solution.sites, solution.metric), prior_variance(sites, solution.metric)
    cross = jnp.where(leads[None], kernel.total, 0)
    explained = sum((block**2).sum(1) for block in linalg.whiten(solution.root, cross))
    variance = _with_noise(prior - explained, prior, solution.metric)
    return Forecast(cross @ solution.coefficients, frozen(variance), around), frozen(kernel.distances)
