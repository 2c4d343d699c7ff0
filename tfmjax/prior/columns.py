"""From latent values to the columns a table shows: units, levels, redundancy, outliers and gaps."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int

from tfmjax.prior.curves import to_uniform, unit
from tfmjax.prior.latent import Latent
from tfmjax.prior.plan import MOST_LEVELS, Plan
from tfmjax.prior.random_pool import RandomPool

KINDS = {
    "plain": 0.13,
    "skewed": 0.17,
    "heavy": 0.03,
    "bounded": 0.04,
    "zero_inflated": 0.06,
    "count": 0.10,
    "rounded": 0.09,
    "binary": 0.24,
    "ordinal": 0.08,
    "nominal": 0.11,
}
# Multiplying by a prime above the number of levels permutes them, without a sort.
PRIMES = (263, 269, 271, 277, 281, 283, 293, 307, 311, 313, 317, 331)


class Columns(NamedTuple):
    """`x` is shown. The target depends on `seen`, or on the `code` of a nominal column."""

    x: Float[Array, "rows columns"]
    categorical: Bool[Array, " columns"]
    seen: Float[Array, "rows columns"]
    nominal: Bool[Array, " columns"]
    code: Int[Array, "rows columns"]


def draw_columns(pool: RandomPool, plan: Plan, latent: Latent) -> Columns:
    layout, size = plan.layout, plan.active.shape
    position = jnp.arange(size[0])
    names_group = (position == 1) & pool.chance(
        0.8 * layout["panel"] + 0.25 * layout["clusters"] * ~plan.source["class"]
    )
    special = latent.anchored | names_group
    kind = _kinds(pool, plan)

    block = 3 + pool.index(8)
    place_in_block = (position - 3) % block
    one_hot = (position >= 3) & (position - place_in_block + block <= pool.uniform(0.3, 1.2) * plan.columns)
    one_hot &= plan.active & pool.chance(0.1) & ~(layout["spectra"] | layout["lagged"])
    twin = pool.index(plan.columns, size)
    duplicated = pool.chance(pool.chance(0.2) * pool.uniform(0, 0.3), size) & ~special & ~latent.anchored[twin]
    values = latent.values[:, jnp.where(one_hot, position - place_in_block, jnp.where(duplicated, twin, position))]

    levels, code = _levels(pool, plan, kind, values)
    levels = jnp.where(names_group, latent.groups, levels).astype(jnp.int32)
    code = jnp.where(names_group, latent.group[:, None], code).astype(jnp.int32)
    nominal = (kind["nominal"] & ~special & ~one_hot) | names_group
    relabelled = (code * jnp.array(PRIMES)[pool.index(len(PRIMES), size)] + pool.index(levels, size)) % levels

    x, gentle = _numbers(pool, plan, kind, values)
    exact = kind["binary"] | kind["ordinal"] | one_hot | special | nominal
    x = jnp.where(kind["binary"] | kind["ordinal"], code, x)
    x = jnp.where(one_hot, jnp.floor(block * to_uniform(values) ** pool.uniform(1, 2)) == place_in_block, x)
    x = jnp.where(nominal, relabelled, jnp.where(latent.anchored, values, x))

    raw = plan.source["total"] | pool.chance(pool.select((0.5, 0.0), (0.3, 0.5), (0.2, 1.0)), size)
    seen = jnp.where(exact | raw, x, gentle)
    coarsely_measured = pool.chance(0.25) & (plan.noise > 0.2) & ~one_hot & ~special
    seen = unit(jnp.where(coarsely_measured, values, seen))

    x = jnp.where(exact, x, _add_outliers(pool, x))
    missing, tells = _gaps(pool, plan, latent, values)
    filler = pool.select((0.88, jnp.nan), (0.07, 0.0), (0.05, -9.0))
    flagged = (nominal & pool.chance(0.75)) | (kind["binary"] & ~special & ~one_hot & pool.chance(0.55))
    flagged |= kind["ordinal"] & ~special & ~one_hot & pool.chance(0.15, size)
    x = jnp.where(missing, jnp.where(flagged, jnp.nan, filler), x)
    return Columns(
        x=jnp.where(plan.active, x, jnp.nan),
        categorical=flagged & plan.active,
        seen=jnp.where(missing & tells, 1.5 * pool.normal(size), seen),
        nominal=nominal,
        code=jnp.where(missing & tells, levels % MOST_LEVELS, code),
    )


def _kinds(pool: RandomPool, plan: Plan) -> dict[str, Array]:
    """Each table has its own mix of kinds: some are all measurements, some all answers to a questionnaire."""
    layout = plan.layout
    alike = layout["spectra"] | layout["lagged"]
    plain = pool.chance(0.65 * layout["design"] + 0.6 * alike + 0.02)
    measured = alike | plan.source["total"] | pool.chance(jnp.where(plan.noise < 0.5, 0.33, 0.08))
    variety = jnp.where(alike, 10, pool.uniform(0.3, 2))
    weights = {}
    for name, weight in KINDS.items():
        usual = weight * jnp.exp(variety * jnp.clip(pool.normal(), -2.5, 2.5))
        if name != "plain":
            usual *= ~plain
        if name in ("binary", "ordinal", "nominal"):
            usual *= jnp.where(measured, 0.1 * ~alike, 1)
        weights[name] = jnp.where(layout["grid"], {"ordinal": 0.7, "nominal": 0.2, "plain": 0.1}.get(name, 0), usual)
    return pool.one_of(weights, plan.active.shape)


def _levels(pool: RandomPool, plan: Plan, kind: dict[str, Array], values: Array) -> tuple[Array, Array]:
    """The number of levels of each column, were it discrete, and each cell's level. Frequencies follow a power law."""
    size = plan.active.shape
    many = pool.log_uniform(8, jnp.clip(plan.rows / 2, 12, MOST_LEVELS), size)
    levels = jnp.where(kind["nominal"] & pool.chance(0.3, size), many, pool.log_uniform(3, 10, size))
    levels = jnp.where(plan.layout["grid"], pool.log_uniform(2, 9, size), levels)
    levels = jnp.where(kind["binary"], 2, jnp.floor(levels))
    power = jnp.where(kind["nominal"], pool.log_uniform(1, 4, size), pool.log_uniform(0.5, 2.5, size))
    power = jnp.where(kind["binary"], pool.log_uniform(0.6, 14, size), power)
    return levels, jnp.floor(levels * to_uniform(values) ** jnp.where(plan.layout["grid"], 1, power))


def _numbers(pool: RandomPool, plan: Plan, kind: dict[str, Array], values: Array) -> tuple[Array, Array]:
    """Numeric columns as shown, and on a scale without long tails."""
    size = plan.active.shape
    alike = plan.layout["spectra"] | plan.layout["lagged"]
    strength = pool.log_uniform(0.4, 1.3) * jnp.where(alike, 1, pool.log_uniform(0.5, 1.7, size))
    offset = jnp.where(alike, 0, pool.normal(size))
    # Instruments and clerks keep a few digits, so even measured columns have ties.
    precision = pool.log_uniform(6, 100) * pool.log_uniform(0.4, 2.5, size)
    limited = pool.chance(jnp.where(plan.simulated | alike, 0.2, 0.85))
    values = jnp.where(limited, jnp.round(values * precision) / precision, values)
    grown = jnp.exp(strength * jnp.clip(values, -5, 5))
    count = jnp.floor(grown * jnp.exp(0.7 + offset))
    excess = jnp.maximum(grown - jnp.exp(0.7 * strength * offset), 0)
    resolution = pool.log_uniform(1.5, 20, size)
    rounded = jnp.round(resolution * (values + 0.1 * strength * values**2))
    x, gentle = values, values
    for name, shown, tamed in (
        ("skewed", jnp.where(pool.chance(0.9, size) | alike | plan.source["total"], grown, -grown), values),
        ("heavy", grown - 1 / grown, values),
        ("bounded", jax.nn.sigmoid(3 * strength * values + offset), values),
        ("zero_inflated", excess, jnp.log1p(excess)),
        ("count", count, jnp.log1p(count)),
        ("rounded", rounded, rounded),
    ):
        x, gentle = jnp.where(kind[name], shown, x), jnp.where(kind[name], tamed, gentle)
    return x, gentle


def _add_outliers(pool: RandomPool, x: Array) -> Array:
    """Errors of entry, which the target knows nothing of."""
    rate = pool.chance(0.1) * pool.log_uniform(5e-4, 0.01) * pool.chance(0.4, x.shape[1:])
    return jnp.where(pool.chance(rate, x.shape), (x + 1) * pool.log_uniform(4, 1000, x.shape[1:]), x)


def _gaps(pool: RandomPool, plan: Plan, latent: Latent, values: Array) -> tuple[Array, Array]:
    """The missing cells, and the columns in which a gap is itself a value that the target depends on."""
    rows, size = len(values), plan.active.shape
    gappy = pool.chance(jnp.where(plan.noise < 0.1, 0.1, 0.32)) & pool.chance(pool.uniform(0.1, 1), size)
    rate = jnp.minimum(pool.log_uniform(0.01, 0.4) * pool.log_uniform(0.3, 3, size), 0.85) * (gappy & ~latent.anchored)
    in_block = pool.chance(pool.select((0.5, 0.0), (0.5, 0.8)), size)
    by_value = pool.chance(pool.select((0.7, 0.0), (0.3, 0.6)), size)
    luck = pool.normal(values.shape)
    luck = jnp.where(by_value, 0.6 * luck + 0.8 * jnp.sign(pool.normal(size)) * values, luck)
    luck = jnp.where(in_block, pool.normal((rows, 1)), luck)
    rate = jnp.where(in_block & (rate > 0), rate.max(), rate)
    return to_uniform(luck) < rate, pool.chance(pool.select((0.55, 0.0), (0.45, 0.8)), size)
