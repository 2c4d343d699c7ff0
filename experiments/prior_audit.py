"""Compare the prior's tables with real ones, statistic by statistic.

    python -m experiments.prior_audit --tables=DIR [--figure=docs/prior_audit.png]

Prints a Markdown table of percentiles and draws both distributions of each statistic.
"""

import dataclasses
import functools
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

import jax
import numpy as np
import pandas as pd
from absl.flags import FlagValues
from matplotlib.figure import Figure
from scipy import stats
from sklearn.ensemble import ExtraTreesRegressor
from sklearn.linear_model import RidgeCV
from sklearn.metrics import r2_score
from sklearn.preprocessing import scale

from tfmjax.cli import command, flags
from tfmjax.prior import draw
from tfmjax.table import Shape
from tfmjax.tables import table_files
from tfmjax.training.real_tables import encode_table

SHAPE = Shape(rows=512, queries=128, columns=16)
FEWEST_ROWS = 40
Sample = tuple[np.ndarray, np.ndarray, np.ndarray]


@dataclasses.dataclass(frozen=True)
class AuditSettings:
    """What to compare.

    Attributes:
        tables: A folder of real tables.
        target: The name of their target column.
        figure: Where to write the figure.
        draws: How many synthetic tables to draw.
        seed: Seeds the synthetic tables and the sample of each real one.
    """

    tables: Path
    target: str = "target"
    figure: Path = Path("prior_audit.png")
    draws: int = 400
    seed: int = 0

    def __post_init__(self) -> None:
        if self.draws < 1:
            raise ValueError(f"draws must be at least 1, not {self.draws}.")


def synthetic_samples(draws: int, seed: int) -> Iterator[Sample]:
    draw_one = jax.jit(functools.partial(draw, shape=SHAPE))
    for key in jax.random.split(jax.random.key(seed), draws):
        table = jax.device_get(draw_one(key))
        x, y = np.concatenate([table.x, table.query_x]), np.concatenate([table.y, table.query_y])
        yield x[~np.isnan(y)], y[~np.isnan(y)], table.categorical


def real_samples(folder: Path, target: str, seed: int) -> Iterator[Sample]:
    """Each table's own target on a sample of rows no larger than a synthetic table, without text or date features."""
    rng = np.random.default_rng(seed)
    for path in table_files(folder).values():
        table = encode_table(path, target)
        kept = (np.bincount(table.source)[table.source] == 1) | table.categorical
        values = rng.permutation(table.values)[: SHAPE.rows + SHAPE.queries, kept]
        if len(values) >= FEWEST_ROWS:
            yield values[:, :-1], values[:, -1], table.categorical[kept][:-1]


def describe(x: np.ndarray, y: np.ndarray, categorical: np.ndarray) -> dict[str, float]:
    """The audit's statistics for one table, or none if its target or all its features are constant."""
    frame = pd.DataFrame(x, dtype=float)
    varied = (frame.nunique() > 1).to_numpy()
    if not varied.any() or np.ptp(y) == 0:
        return {}
    frame, categorical, y = frame.loc[:, varied], categorical[varied], y.astype(float)
    levels, counts = frame.nunique().to_numpy(), np.unique(y, return_counts=True)[1]
    correlation = frame.rank().corr().abs().where(~np.eye(len(levels), dtype=bool))
    return _learnability(frame.fillna(frame.median()).to_numpy(), y) | {
        "Target skewness": stats.skew(y),
        "Target kurtosis (log10)": np.log10(stats.kurtosis(y, fisher=False)),
        "Distinct targets (log10)": np.log10(len(counts)),
        "Share of the commonest target": counts.max() / len(y),
        "Share of categorical columns": categorical.mean(),
        "Share of binary columns": (levels == 2).mean(),
        "Levels of the largest category (log10)": np.log10(levels[categorical].max(initial=1)),
        "Share of distinct values in a column": np.mean(levels) / len(y),
        "Skewness of numeric columns": frame.loc[:, levels > 2].skew().abs().median(),
        "Correlation with the nearest column": correlation.max().mean(),
        "Rows with repeated features": frame.duplicated().mean(),
        "Rows copied whole": frame.assign(target=y).duplicated().mean(),
        "Missing cells": frame.isna().to_numpy().mean(),
    }


def _learnability(x: np.ndarray, y: np.ndarray) -> dict[str, float]:
    """Out-of-bag and leave-one-out fits, so that no row is scored by a model that saw it."""
    trees = ExtraTreesRegressor(48, min_samples_leaf=2, bootstrap=True, oob_score=True, random_state=0).fit(x, y)
    ridge = RidgeCV(np.logspace(-2, 4, 7)).fit(scale(x), y)
    fitted = trees.oob_prediction_
    residual = y - fitted
    trees_r2 = max(r2_score(y, fitted), 0)
    return {
        "R² of extra trees": trees_r2,
        "R² of trees less that of ridge": trees_r2 - max(1 + ridge.best_score_ / y.var(), 0),
        "Residual kurtosis (log10)": np.log10(stats.kurtosis(residual, fisher=False)),
        "Correlation of error size with the fit": pd.Series(fitted).corr(pd.Series(np.abs(residual)), "spearman"),
    }


def measure(samples: Iterable[Sample]) -> pd.DataFrame:
    measured = pd.DataFrame(filter(None, (describe(*sample) for sample in samples)))
    if measured.empty:
        raise ValueError(f"No table has {FEWEST_ROWS} rows, a target that varies and a numeric or categorical feature.")
    return measured


def summarise(real: pd.DataFrame, prior: pd.DataFrame) -> str:
    """Percentiles of each statistic, and the largest gap between its two distribution functions."""
    lines = [f"| 10th, 50th, 90th percentile | {len(real)} real tables | {len(prior)} synthetic | Largest gap |"]
    lines.append("|---|---|---|---|")
    for name in real:
        pair = real[name].dropna(), prior[name].dropna()
        cells = [", ".join(f"{value:.2f}" for value in side.quantile([0.1, 0.5, 0.9])) for side in pair]
        gap = stats.ks_2samp(*pair, method="asymp").statistic if min(map(len, pair)) > 1 else np.nan
        lines.append(f"| {name} | {cells[0]} | {cells[1]} | {gap:.2f} |")
    return "\n".join(lines)


def plot(real: pd.DataFrame, prior: pd.DataFrame) -> Figure:
    figure = Figure(figsize=(15, 7.5), layout="constrained")
    panels = figure.subplots(3, 6, sharey=True).ravel()
    for panel, name in zip(panels, real, strict=False):
        for label, side in (("Real", real), ("Prior", prior)):
            if side[name].notna().any():
                panel.ecdf(side[name].dropna(), label=label)
        panel.set_xlabel(name, fontsize=9)
    panels[-1].set_axis_off()
    panels[-1].legend(*panels[0].get_legend_handles_labels(), loc="center", frameon=False)
    figure.supylabel("Share of tables at or below the value")
    return figure


def main(argv: Sequence[str]) -> None:
    values = FlagValues()
    flags.define(values, AuditSettings)
    flags.parse(values, argv, usage=__doc__)
    settings = flags.read(values, AuditSettings)
    real = measure(real_samples(settings.tables, settings.target, settings.seed))
    prior = measure(synthetic_samples(settings.draws, settings.seed))
    print(summarise(real, prior))
    settings.figure.parent.mkdir(parents=True, exist_ok=True)
    plot(real, prior).savefig(settings.figure, dpi=80)


if __name__ == "__main__":
    command.run(main)
