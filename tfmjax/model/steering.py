"""Column attention: it reads the pilot's evidence for each column and basis, and sets the final kernel."""

import jax
import jax.numpy as jnp
from flax import nnx
from jaxtyping import Array, Float

from tfmjax.model import rounds
from tfmjax.model.cells import COLUMN_SUMMARY
from tfmjax.model.config import ModelConfig
from tfmjax.model.context import TABLE_SUMMARY, Context
from tfmjax.model.covariance import PARTS, WEIGHTS, Settings
from tfmjax.model.evidence import QUALITY
from tfmjax.model.layers import HEADS, MLP, Dense, masked_mean, normalise

_VIEWS = 6
_TABLE_SETTINGS = 2 * PARTS + 4
_TABLE_STEPS = _TABLE_SETTINGS - 1


class ColumnBlock(nnx.Module):
    def __init__(self, width: int, rngs: nnx.Rngs, stack: tuple[int, ...]):
        self.project = Dense(width, 3 * width, rngs, stack=stack)
        self.merge = Dense(width, width, rngs, gain=0.3, stack=stack)
        self.mlp = MLP(width, 3 * width, width, rngs, gain=0.3, stack=stack)

    def __call__(self, tokens: Array, mask: Array) -> Array:
        query, key, value = jnp.split(self.project(normalise(tokens)).reshape(len(tokens), HEADS, -1), 3, axis=-1)
        read = jax.nn.dot_product_attention(query, key, value, mask=mask[None, None, None])
        tokens = tokens + self.merge(read.reshape(len(tokens), -1))
        return tokens + self.mlp(normalise(tokens))


def _view(fit: Array, complexity: Array, value: Array, record: Array) -> Array:
    """A setting's evidence, as the network reads it."""
    ratios = rounds.log_ratio(fit, complexity), rounds.log_ratio(fit, complexity, 1e-7) / 2
    cost = jnp.log(jnp.maximum(complexity, 0) + 1e-3) / 3
    return jnp.stack([*ratios, rounds.significance(fit, complexity), cost, value / 4, record], axis=-1)


class Steering(nnx.Module):
    def __init__(self, config: ModelConfig, rngs: nnx.Rngs):
        width = config.column_width
        self.table = MLP(TABLE_SUMMARY, 2 * width, width, rngs)
        self.column = MLP(COLUMN_SUMMARY, 2 * width, width, rngs)
        self.column_evidence = MLP(_VIEWS * PARTS * WEIGHTS, 2 * width, width, rngs)
        self.table_evidence = MLP(_VIEWS * (_TABLE_SETTINGS + PARTS) + QUALITY, 2 * width, width, rngs)
        self.blocks = ColumnBlock(width, rngs, (config.column_depth,))
        self.column_step = Dense(width, 3 * PARTS * WEIGHTS, rngs, gain=0.03)
        self.basis_step = MLP(_VIEWS, 16, 1, rngs, gain=0.03)
        self.table_step = Dense(width, 2 * _TABLE_STEPS + 2 * PARTS, rngs, gain=0.03)

    def read(self, context: Context, evidence: Array | float = 0.0) -> Float[Array, "1+columns width"]:
        """A token for the whole table, and one for each column."""
        tokens = jnp.concatenate([self.table(context.table_summary[None]), self.column(context.column_summary)])
        mask = jnp.pad(context.columns.live, (1, 0), constant_values=True)
        # Each column hears of the table at once, which spares a layer of attention.
        tokens = tokens + evidence
        tokens = tokens + tokens[:1] / 2
        return normalise(jax.lax.scan(lambda x, block: (block(x, mask), None), tokens, self.blocks)[0])

    def __call__(self, context: Context, pilot: rounds.Pilot) -> tuple[Array, Settings]:
        evidence, live = pilot.evidence, context.columns.live
        views = jax.tree.map(_view, evidence.fit, evidence.complexity, pilot.settings, pilot.record)
        table_view = jnp.concatenate([views.projections.reshape(-1, _VIEWS), views.variances])
        totals = (half.columns.sum((1, 2)) for half in (evidence.fit, evidence.complexity))
        means = (masked_mean(part.columns.mean(2).T, live) for part in (pilot.settings, pilot.record))
        seen = jnp.concatenate([table_view.ravel(), _view(*totals, *means).ravel(), evidence.quality])
        column_view = views.columns.swapaxes(0, 1).reshape(len(live), -1)
        tokens = self.read(
            context, jnp.concatenate([self.table_evidence(seen[None]), self.column_evidence(column_view)])
        )

        rate, shift, floor = self.column_step(tokens[1:]).reshape(len(live), 3, PARTS, -1).transpose(1, 2, 0, 3)
        table_rate, table_shift, parts = jnp.split(self.table_step(tokens[0]), [_TABLE_STEPS, 2 * _TABLE_STEPS])
        part_shift, part_floor = parts.reshape(2, PARTS, 1, 1)
        usual = rounds.advance(pilot.settings, evidence)
        weights = (
            usual.columns + rate * views.columns[..., 0] + self.basis_step(views.columns)[..., 0] + shift + part_shift
        )
        # The likelihood prunes weak columns for good. A floor that follows the error's size can let them back in.
        least = rounds.first_settings(live).columns + evidence.log_error - 1.5 + floor + 2 * part_floor
        # The two noises move together: how much of the noise twins share is a fact for the evidence alone.
        step = table_rate * table_view[:-1, 0] + 2 * table_shift
        settings = Settings(
            jnp.logaddexp(2 * weights, 2 * least) / 2,
            usual.projections + step[: 2 * PARTS].reshape(PARTS, 2),
            usual.variances + jnp.append(step[2 * PARTS :], step[-1]),
        )
        return tokens, rounds.bounded(settings)
