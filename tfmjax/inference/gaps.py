"""A gap in a column that had hardly any in training is a value to integrate over, by multiple imputation."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from scipy.special import ndtr, ndtri

from tfmjax.inference.blocks import in_blocks
from tfmjax.model.targets import is_atom
from tfmjax.scores import LEVELS, MEDIAN

DRAWS = 16
_MOST_ROWS = 4000
_BLOCK = 200
_BANDWIDTH = 0.7  # of the distance between neighbouring draws' forecasts: joins them up, and reaches past the last


def complete_columns(x: np.ndarray) -> np.ndarray:
    """Those with too few gaps for the model to learn what one means."""
    gaps = np.count_nonzero(~np.isfinite(x), axis=0)
    return ~is_atom(gaps, len(x)) & (gaps < len(x) / 2)


class Copula(NamedTuple):
    """A Gaussian copula over the columns."""

    ordered: list[np.ndarray]  # each column's values
    precision: np.ndarray  # of the normal scores
    noise: np.ndarray  # [draws, columns]: a Latin hypercube, the same for every row

    @classmethod
    def of(cls, x: np.ndarray) -> "Copula":
        random = np.random.default_rng(0)
        x = x[random.permutation(len(x))[:_MOST_ROWS]]
        ordered = [np.sort(column[np.isfinite(column)]) for column in x.T]
        # Ties are broken at random, so that a draw for a discrete column keeps the shares of its values.
        scores = _normal_scores(ordered, x, random.random(x.shape))
        shrinkage = x.shape[1] / (x.shape[1] + len(x))
        correlation = (1 - shrinkage) * scores.T @ scores / len(x)
        np.fill_diagonal(correlation, np.maximum(correlation.diagonal() + shrinkage, 1))
        strata = ndtri((np.arange(DRAWS) + 0.5) / DRAWS)
        return cls(ordered, np.linalg.inv(correlation), random.permuted(np.tile(strata, (x.shape[1], 1)), axis=1).T)

    def impute(self, x: np.ndarray, columns: np.ndarray) -> np.ndarray:
        """`[rows, draws, columns]`, with the gaps in `columns` filled by training values."""
        scores, filled = _normal_scores(self.ordered, x, 0.5), np.repeat(x[:, None], DRAWS, axis=1)
        patterns, pattern_of = np.unique(~np.isfinite(x), axis=0, return_inverse=True)
        for number, missing in enumerate(patterns):
            rows, covariance = pattern_of == number, np.linalg.inv(self.precision[missing][:, missing])
            mean = -scores[rows] @ self.precision[:, missing] @ covariance
            levels = ndtr(mean[:, None] + self.noise[:, missing] @ np.linalg.cholesky(covariance).T)
            for place, column in enumerate(np.flatnonzero(missing)):
                if columns[column] and len(values := self.ordered[column]):
                    filled[rows, :, column] = values[
                        np.minimum(levels[..., place] * len(values), len(values) - 1).astype(int)
                    ]
        return filled


def _normal_scores(ordered: list[np.ndarray], x: np.ndarray, within_ties: np.ndarray | float) -> np.ndarray:
    """Zero in the gaps."""
    below, up_to = (
        np.transpose([v.searchsorted(c, side) for v, c in zip(ordered, x.T, strict=True)]) for side in ("left", "right")
    )  # type: ignore[call-overload]
    rank = (below + within_ties * (up_to - below) + 0.5) / (np.array([len(values) for values in ordered]) + 1)
    return np.where(np.isfinite(x), ndtri(rank), 0)


def integrate(
    forecast: Callable[[np.ndarray], np.ndarray], x: np.ndarray, copula: Copula, columns: np.ndarray
) -> np.ndarray:
    """The quantiles of each row's mixture of forecasts, one for each imputation."""

    def of_block(block: slice) -> np.ndarray:
        filled = copula.impute(x[block], columns)
        quantiles = forecast(filled.reshape(-1, x.shape[1])).reshape(len(filled), DRAWS, -1)
        medians = quantiles[..., MEDIAN]
        quantiles = np.take_along_axis(quantiles, medians.argsort(axis=1)[..., None], axis=1)
        medians = np.sort(medians, axis=1)[..., None]
        gaps = np.diff(medians, axis=1)
        nearest = np.minimum(np.hstack([gaps[:, :1], gaps]), np.hstack([gaps, gaps[:, -1:]]))
        smoothed = medians + np.sign(LEVELS - 0.5) * np.hypot(quantiles - medians, _BANDWIDTH * nearest * ndtri(LEVELS))
        return np.sort(smoothed.reshape(len(filled), -1), axis=1)[:, DRAWS // 2 :: DRAWS]

    return in_blocks(of_block, len(x), _BLOCK, threads=False)
