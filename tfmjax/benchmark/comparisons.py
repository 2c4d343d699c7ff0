"""Comparisons of scores that do not depend on any table's units. Lower scores are better."""

import itertools

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from scipy import stats

# A model that is exactly right scores 0, which would make its rivals' ratios infinite.
LARGEST_RATIO = 1e6
# So that a few nearly noiseless tables cannot decide a geometric mean.
CLIP = (0.5, 2.0)
TRIM = 0.1


def ratio(scores: ArrayLike, reference: ArrayLike) -> np.ndarray:
    """Scores over reference scores, where 0 / 0 is 1."""
    scores, reference = np.asarray(scores), np.asarray(reference)
    with np.errstate(divide="ignore", invalid="ignore"):
        return np.where(scores == reference, 1.0, np.clip(scores / reference, 1 / LARGEST_RATIO, LARGEST_RATIO))


def clipped_mean(ratios: ArrayLike) -> float:
    """The geometric mean of ratios, each clipped to [0.5, 2]."""
    return float(stats.gmean(np.clip(ratios, *CLIP)))


def to_best(scores: pd.DataFrame) -> pd.DataFrame:
    """Scores of shape [tables, models] over each table's best."""
    return pd.DataFrame(ratio(scores, scores.min(axis=1).to_numpy()[:, None]), scores.index, scores.columns)


def holm(p_values: ArrayLike, family: int | None = None) -> np.ndarray:
    """Holm's (1979) adjusted p-values. In a `family` larger than those given, the other tests count as p = 1."""
    p_values = np.asarray(p_values, float)
    order = np.argsort(p_values)
    adjusted = np.empty_like(p_values)
    adjusted[order] = np.maximum.accumulate(p_values[order] * ((family or len(order)) - np.arange(len(order))))
    return np.minimum(adjusted, 1)


def standings(scores: pd.DataFrame) -> pd.DataFrame:
    """By model, best mean rank first: three summaries of scores [tables, models], and the tables won outright."""
    relative, ranks = to_best(scores), scores.rank(axis=1)
    summaries = {
        "median": relative.median(),
        "mean_rank": ranks.mean(),
        "trimmed_mean": relative.apply(stats.trim_mean, proportiontocut=TRIM),
        "wins": (ranks == 1).sum(),
    }
    return pd.DataFrame(summaries).sort_values(["mean_rank", "trimmed_mean"], kind="stable")


def head_to_head(scores: pd.DataFrame) -> pd.DataFrame:
    """Each pair of models, with a two-sided Wilcoxon test of their log ratios and Holm's correction over the pairs."""
    pairs = []
    for model, rival in itertools.combinations(standings(scores).index, 2):
        ratios = ratio(scores[model], scores[rival])
        untied = np.log(ratios[ratios != 1])
        pairs.append(
            {
                "model": model,
                "rival": rival,
                "wins": np.count_nonzero(untied < 0),
                "ties": len(ratios) - len(untied),
                "losses": np.count_nonzero(untied > 0),
                "ratio": clipped_mean(ratios),
                "unclipped": stats.gmean(ratios),
                "median": np.median(ratios),
                "p": stats.wilcoxon(untied).pvalue if len(untied) > 1 else 1.0,
            }
        )
    return pd.DataFrame(pairs).assign(p_holm=holm([pair["p"] for pair in pairs]))
