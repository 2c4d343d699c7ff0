"""One synthetic table, stage by stage."""

import functools

import jax
import jax.numpy as jnp
from jaxtyping import Array, PRNGKeyArray

from tfmjax.prior.columns import Columns, draw_columns
from tfmjax.prior.functions import draw_function
from tfmjax.prior.latent import Latent, draw_latent
from tfmjax.prior.plan import Plan, draw_plan, draw_repeats
from tfmjax.prior.random_pool import RandomPool, run_with_pool
from tfmjax.prior.target import FUNCTIONS, draw_importance, draw_target
from tfmjax.table import Shape, Table


def draw(key: PRNGKeyArray, shape: Shape) -> Table:
    """A float32 table that depends on `key` alone. Use `jax.vmap` over keys for a batch.

    Unused rows and columns are NaN. Every query has a target, and the context's targets are not all equal.
    """
    if shape.rows < 2 or shape.queries < 1 or shape.columns < 1:
        raise ValueError(f"The prior needs at least 2 rows, 1 query and 1 column, but got {shape}.")
    # A GPU's default matrix product would add more noise than the cleanest tables have.
    with jax.enable_x64(False), jax.default_matmul_precision("highest"), jax.numpy_rank_promotion("allow"):
        keys = jax.random.split(key, 2 + FUNCTIONS)
        plan, latent, columns, importance = run_with_pool(keys[0], functools.partial(_features, shape=shape))
        functions = jax.vmap(lambda key: run_with_pool(key, draw_function, plan, columns, importance))(keys[2:])
        x, y = run_with_pool(keys[1], _observations, plan, latent, columns, importance, functions)
        queries = shape.queries
        return Table(x[queries:], y[queries:], columns.categorical, x[:queries], y[:queries])


def _features(pool: RandomPool, shape: Shape) -> tuple[Plan, Latent, Columns, Array]:
    plan = draw_plan(pool, shape)
    latent = draw_latent(pool, plan)
    return plan, latent, draw_columns(pool, plan, latent), draw_importance(pool, plan, latent)


def _observations(
    pool: RandomPool, plan: Plan, latent: Latent, columns: Columns, importance: Array, functions: Array
) -> tuple[Array, Array]:
    """Add the target, copy some whole rows, choose the queries, and blank those not in use."""
    source = draw_repeats(pool, plan, 0.1)
    x, y = columns.x[source], draw_target(pool, plan, latent, columns, importance, functions)[source]
    in_use = jnp.arange(len(y)) < plan.rows
    order = _split(pool, plan, columns.seen[source][:, pool.weighted_index(importance)], in_use)
    source, x, y = source[order], x[order], y[order]
    # Censoring or rounding can leave a small context with one value.
    flat = y.std(where=in_use & ~plan.is_query) <= 0.01 * y.std(where=in_use) + 1e-5 * jnp.abs(y).max()
    y = jnp.where(flat, functions[0, source] + 0.5 * pool.normal(y.shape), y)
    y = (y - y.mean(where=in_use)) / y.std(where=in_use)
    return jnp.where(in_use[:, None], x, jnp.nan), jnp.where(in_use, y, jnp.nan)


def _split(pool: RandomPool, plan: Plan, driver: Array, in_use: Array) -> Array:
    """The rows that serve as queries and as context. In some tables the two differ, as they do in use."""
    rows, queries = jnp.arange(len(driver)), plan.is_query.sum()
    # The queries lie at one end of a column that matters: wholly beyond the context, or mostly.
    blur = pool.select((0.6, 1e-3), (0.4, pool.uniform(0.1, 1)))
    extremity = jnp.sign(pool.normal()) * driver + blur * pool.normal(rows.shape)
    shifted = pool.chance(0.07) & ~plan.extrapolates & (plan.rows > 2 * queries)
    order = jnp.where(shifted, jnp.argsort(jnp.where(in_use, extremity, jnp.inf)), rows)
    # Context rows are copies of each other, and no query is one.
    originals = jnp.maximum((plan.rows - queries) * pool.uniform(0.3, 0.95), 20).astype(jnp.int32)
    return order[jnp.where(pool.chance(0.02) & ~plan.is_query, queries + (rows - queries) % originals, rows)]
