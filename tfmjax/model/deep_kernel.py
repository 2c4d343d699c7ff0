"""The deep kernel and the noise network, which read the first-stage GP and give the final one what it lacks."""

from typing import NamedTuple

from flax import nnx
from jaxtyping import Array, Float

from tfmjax.model.arrays import side_by_side, single
from tfmjax.model.backend import xp
from tfmjax.model.context import Groups
from tfmjax.model.gp.kernel import PARTS, DeepFeatures
from tfmjax.model.layers import MLP, Dense, gelu
from tfmjax.model.residuals import NEIGHBOURHOOD, RESIDUAL_SUMMARY, Neighbourhood, Residuals
from tfmjax.model.targets import Knots

_COORDINATES = 4
MESSAGES = 2
_HALF_GATE_ERROR = 0.1  # Deep features are as noisy as the first stage, so a nearly exact fit can afford few.


class RowNoise(NamedTuple):
    """What a context row's own target changes about its part in the final GP."""

    log_noise: Float[Array, " rows"]  # discounts outliers and noisy regions
    shift: Float[Array, " rows"]  # moves the target, as towards the value behind a censored one
    messages: Float[Array, "rows messages"]  # further outputs to solve for, which the row tokens read


class DeepKernel(nnx.Module):
    def __init__(self, table_width: int, width: int, rngs: nnx.Rngs):
        self.table = MLP(table_width + RESIDUAL_SUMMARY, width, width, rngs)
        self.row = Dense(NEIGHBOURHOOD, width, rngs)
        self.own = Dense(7, width, rngs)
        self.shape = MLP(width, width, PARTS * _COORDINATES + 2, rngs, gain=0.3)
        self.gate = Dense(width, PARTS + 1, rngs, gain=0.1)
        self.amendments = MLP(width, width, 2 + MESSAGES, rngs, gain=0.05)

    def __call__(self, around: Neighbourhood, table: Array, residuals: Residuals) -> DeepFeatures:
        """Coordinates for a link function and for interactions among the parts, and a local amplitude."""
        amplitude, coordinates = xp.split(self.shape(gelu(self.row(around.stacked) + table[None])), [2], axis=1)
        gate = xp.exp(xp.clip(self.gate(table), -8, 2)) * single(residuals.size / (residuals.size + _HALF_GATE_ERROR))
        coordinates = coordinates.reshape(len(coordinates), PARTS, -1) * gate[None, :PARTS, None] / 2
        return DeepFeatures(coordinates, xp.exp(2 * xp.tanh(amplitude * gate[PARTS] / 2)))

    def noise(
        self, around: Neighbourhood, table: Array, residuals: Residuals, groups: Groups, knots: Knots, y: Array
    ) -> RowNoise:
        error, size = residuals.error, single(residuals.size)
        on_atom = single(groups.knot) * knots.atom[None]
        own = side_by_side(
            xp.arcsinh(error),
            xp.log(xp.abs(error) + 0.3),
            xp.log(groups.weight) / 2,
            xp.arcsinh(y),
            on_atom.sum(1),
            *(2 * on_atom[:, end] for end in (0, (knots.share > 0).sum() - 1)),
        )
        log_noise, shift, *messages = self.amendments(gelu(self.row(around.stacked) + self.own(own) + table[None])).T
        return RowNoise(5 * xp.tanh(log_noise / 3), shift * size**1.5 / (size + 0.02), 4 * xp.column_stack(messages))
