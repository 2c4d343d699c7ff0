"""The audit's comparisons, as ratios of scores on each table."""

import pandas as pd

from experiments.audit.ablations import BARE, DEFAULT, PUBLISHED, RULES, SCORES, VARIANTS
from tfmjax.benchmark.comparisons import ratio

# Ratios this close to 1 are ties.
TIE = 0.005
Pair = tuple[str, str]  # a variant, and the one that it is measured against
ABLATIONS = [(name, PUBLISHED) for name in VARIANTS if name != PUBLISHED]


def rivals_in(records: pd.DataFrame) -> list[str]:
    return [name for name in records["variant"].unique() if name not in (BARE, *VARIANTS)]


def leads(rivals: list[str]) -> list[Pair]:
    return [
        (PUBLISHED, BARE),
        (DEFAULT, BARE),
        *((ours, name) for name in rivals for ours in (BARE, PUBLISHED, DEFAULT)),
    ]


def table_scores(records: pd.DataFrame) -> pd.DataFrame:
    """Means over folds, by search, variant and table. A negative old CRPS counts as zero, or no ratio would exist."""
    return records.groupby(["search", "variant", "table"])[list(SCORES)].mean().clip(lower=0)


def table_ratios(records: pd.DataFrame, pairs: list[Pair]) -> pd.DataFrame:
    """A column for each table, and a row for each search, variant, reference and score."""
    means = table_scores(records)
    ratios = {
        (search, variant, reference, score): ratio(*(means.loc[search, name][score] for name in (variant, reference)))
        for search in RULES
        for variant, reference in pairs
        for score in SCORES
    }
    index = pd.MultiIndex.from_tuples(ratios, names=["search", "variant", "reference", "score"])
    return pd.DataFrame(list(ratios.values()), index, means.index.unique("table")).sort_index()


def verdicts(ratios: pd.DataFrame | pd.Series) -> pd.DataFrame | pd.Series:
    """-1 for a win, 1 for a loss and 0 for a tie."""
    return (ratios > 1 + TIE).astype(int) - (ratios < 1 - TIE).astype(int)
