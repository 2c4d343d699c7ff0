"""Shapley values of a forecast, by sampled orders of the columns (Štrumbelj and Kononenko, 2014)."""

from collections.abc import Callable
from typing import Any

import numpy as np

from tfmjax.fit.fitted import Fit

MOST_ROWS = 10_000
_FORECASTS = 2400  # for each row explained, unless its columns need more
_LEAST_BACKGROUND, _MOST_BACKGROUND = 16, 128


def shapley_values(
    summary: Callable[[np.ndarray], np.ndarray], x: np.ndarray, training: np.ndarray, columns: np.ndarray, seed: int
) -> tuple[np.ndarray, float]:
    """`[rows, columns]` contributions, and the base value that they lift to `summary` of each row, exactly.

    `columns` marks each one's features. A background row turns into the row to explain, column by column, in a random
    order and in its reverse. Such a pair is exact for interactions of two columns.
    """
    if len(x) > MOST_ROWS:
        raise ValueError(f"explain takes up to {MOST_ROWS:,} rows, each about a second's work, and got {len(x):,}.")
    random, used = np.random.default_rng(seed), np.flatnonzero(columns.any(axis=1))
    count = np.clip(_FORECASTS // (2 * len(used)), _LEAST_BACKGROUND, _MOST_BACKGROUND)
    background = training[random.permutation(len(training))[:count]]
    turns = random.permuted(np.tile(np.arange(len(used)), (len(background), 1)), axis=1)
    start, turns = np.tile(summary(background), 2), np.vstack([turns, len(used) - 1 - turns])
    # [paths, steps, features]: whether the feature has had its turn.
    turned = (turns @ columns[used])[:, None] < np.arange(1, len(used))[:, None]
    values, background = np.zeros((len(x), len(columns))), np.tile(background, (2, 1))[:, None]
    for row, own, end in zip(x, values, summary(x), strict=True):
        between = summary(np.where(turned, row, background).reshape(-1, len(row))).reshape(turned.shape[:2])
        steps = np.diff(np.column_stack([start, between, np.full(len(start), end)]))
        own[used] = np.take_along_axis(steps, turns, axis=1).mean(axis=0)
    return values, float(start.mean())


def explanation(fit: Fit, table: Any, quantile: float | None, exposure: Any) -> Any:
    try:
        import shap
    except ModuleNotFoundError as error:
        raise ModuleNotFoundError('explain needs shap. In a clone, run: pip install ".[explain]"') from error
    if quantile is not None and np.ndim(quantile):
        raise ValueError(f"quantile must be one level, such as 0.9, not {quantile!r}.")
    schema, x = fit.schema, fit.schema.encode(table, exposure)
    names, shown = schema.encoder.names_, schema.frame(table)
    if schema.exposure is not None:
        shown = shown.assign(**{schema.exposure: x[:, schema.exposure_feature]})
    summary = fit.mean if quantile is None else lambda rows: fit.ppf(rows, quantile)
    values, base = shapley_values(
        summary, x, fit.known.x, columns := schema.features_of(names), fit.recipe.random_state
    )
    # Plots colour and sort by `data`, which must be numbers, and label with `display_data`.
    data = np.where(columns.any(axis=1), x[:, columns.argmax(axis=1)], np.nan)
    return shap.Explanation(values, np.full(len(x), base), data, shown[names].to_numpy(object), feature_names=names)
