"""A transformer over the columns. It reads the first stage's likelihood gradients, and sets the final kernel."""

import jax
from flax import nnx
from jaxtyping import Array, Float

from tfmjax.model.arrays import masked_mean
from tfmjax.model.backend import masked, scan, xp
from tfmjax.model.config import ModelConfig
from tfmjax.model.context import TABLE_SUMMARY, Context
from tfmjax.model.features import COLUMN_SUMMARY
from tfmjax.model.gp import updates
from tfmjax.model.gp.kernel import PARTS, WEIGHTS, Hyperparameters
from tfmjax.model.gp.marginal_likelihood import QUALITY
from tfmjax.model.layers import HEADS, MLP, Dense, rms_norm, softmax

_FACTS = 6  # about each hyperparameter, of which the first is its plain update
_TABLE_HYPERPARAMETERS = 2 * PARTS + 4
_TABLE_STEPS = _TABLE_HYPERPARAMETERS - 1


class ColumnBlock(nnx.Module):
    def __init__(self, width: int, rngs: nnx.Rngs, stack: tuple[int, ...]):
        self.project = Dense(width, 3 * width, rngs, stack=stack)
        self.merge = Dense(width, width, rngs, gain=0.3, stack=stack)
        self.mlp = MLP(width, 3 * width, width, rngs, gain=0.3, stack=stack)

    def __call__(self, tokens: Array, mask: Array) -> Array:
        query, key, value = self.project(rms_norm(tokens)).reshape(len(tokens), HEADS, 3, -1).transpose(2, 1, 0, 3)
        read = softmax(masked(query @ key.swapaxes(1, 2) / key.shape[-1] ** 0.5, mask[None, None], fill=-1e9)) @ value
        tokens = tokens + self.merge(read.swapaxes(0, 1).reshape(len(tokens), -1))
        return tokens + self.mlp(rms_norm(tokens))


def _facts(fit: Array, complexity: Array, value: Array, earlier_significance: Array) -> Array:
    ratios = updates.log_ratio(fit, complexity), updates.log_ratio(fit, complexity, 1e-7) / 2
    cost = xp.log(xp.maximum(complexity, 0) + 1e-3) / 3
    return xp.stack([*ratios, updates.significance(fit, complexity), cost, value / 4, earlier_significance], axis=-1)


class HyperparameterNetwork(nnx.Module):
    def __init__(self, config: ModelConfig, rngs: nnx.Rngs):
        width = config.column_width
        self.table = MLP(TABLE_SUMMARY, 2 * width, width, rngs)
        self.column = MLP(COLUMN_SUMMARY, 2 * width, width, rngs)
        self.column_evidence = MLP(_FACTS * PARTS * WEIGHTS, 2 * width, width, rngs)
        self.table_evidence = MLP(_FACTS * (_TABLE_HYPERPARAMETERS + PARTS) + QUALITY, 2 * width, width, rngs)
        self.blocks = ColumnBlock(width, rngs, (config.column_depth,))
        self.column_step = Dense(width, 3 * PARTS * WEIGHTS, rngs, gain=0.03)
        self.basis_step = MLP(_FACTS, 16, 1, rngs, gain=0.03)
        self.table_step = Dense(width, 2 * _TABLE_STEPS + 2 * PARTS, rngs, gain=0.03)

    def attend(self, context: Context, evidence: Array | float = 0.0) -> tuple[Array, Float[Array, "columns width"]]:
        """A token for the whole table, and one for each column."""
        tokens = xp.concatenate([self.table(context.table_summary[None]), self.column(context.column_summary)])
        mask = xp.pad(context.columns.live, (1, 0), constant_values=True)
        # Each column hears of the table at once, which spares a layer of attention.
        tokens = tokens + evidence
        tokens = tokens + tokens[:1] / 2
        tokens = rms_norm(scan(lambda x, block: (block(x, mask), None), tokens, self.blocks)[0])
        return tokens[0], tokens[1:]

    def __call__(self, context: Context, first: updates.FirstStage) -> tuple[Array, Array, Hyperparameters]:
        """The table's token, the columns' tokens, and one learned update of the hyperparameters."""
        evidence, live, history = (
            first.evidence,
            context.columns.live,
            (first.state.hyperparameters, first.state.significance),
        )
        facts = jax.tree.map(_facts, evidence.fit, evidence.complexity, *history)
        table_facts = xp.concatenate([facts.projections.reshape(-1, _FACTS), facts.variances])
        totals = (term.columns.sum((1, 2)) for term in (evidence.fit, evidence.complexity))
        means = (masked_mean(each.columns.mean(2).T, live) for each in history)
        of_table = xp.concatenate([table_facts.ravel(), _facts(*totals, *means).ravel(), evidence.quality])
        of_columns = facts.columns.swapaxes(0, 1).reshape(len(live), -1)
        embedded = xp.concatenate([self.table_evidence(of_table[None]), self.column_evidence(of_columns)])
        table, columns = self.attend(context, embedded)

        rate, shift, floor = self.column_step(columns).reshape(len(live), 3, PARTS, -1).transpose(1, 2, 0, 3)
        table_rate, table_shift, parts = xp.split(self.table_step(table), [_TABLE_STEPS, 2 * _TABLE_STEPS])
        part_shift, part_floor = parts.reshape(2, PARTS, 1, 1)
        usual = updates.update(first.state.hyperparameters, evidence)
        weights = (
            usual.columns + rate * facts.columns[..., 0] + self.basis_step(facts.columns)[..., 0] + shift + part_shift
        )
        # The likelihood prunes weak columns for good. A floor that follows the error's size can let them back in.
        least = updates.initial_hyperparameters(live).columns + evidence.log_error - 1.5 + floor + 2 * part_floor
        projection_step, variance_step = xp.split(table_rate * table_facts[:-1, 0] + 2 * table_shift, [2 * PARTS])
        logs = Hyperparameters(
            xp.logaddexp(2 * weights, 2 * least) / 2,
            usual.projections + projection_step.reshape(PARTS, 2),
            # The noise moves with the nugget: how much of it duplicates share is a fact for the likelihood alone.
            usual.variances + xp.append(variance_step, variance_step[-1]),
        )
        return table, columns, updates.bounded(logs)
