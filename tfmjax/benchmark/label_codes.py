"""The encoding in which ScoringBench's harness hands over a table, and what can be recovered from it."""

from typing import Any, Self

import numpy as np
import pandas as pd

from tfmjax.checkpoint import weights_hash
from tfmjax.regressor import TFMRegressor

# A median is taken for imputed if it fills this many rows, and this many times as many as any other value.
IMPUTED_ROWS = 10
IMPUTED_EXCESS = 3
# With fewer distinct values, as in a rating or a designed experiment, a pile is usual.
FEWEST_VALUES = 20


def encode(frame: pd.DataFrame, queries: pd.DataFrame) -> tuple[pd.DataFrame, pd.DataFrame]:
    """Label codes for all but numbers, with -1 for a gap; then the training rows' medians in the other gaps."""
    both = pd.concat([frame, queries], ignore_index=True)
    for name in both.select_dtypes(exclude="number"):
        both[name] = pd.Categorical(both[name]).codes
    if both.isna().any(axis=None):
        # As in the harness, one gap anywhere turns every column into floats.
        both = both.astype(float)
        both = both.fillna(both[: len(frame)].median().fillna(0))
    return both[: len(frame)], both[len(frame) :].reset_index(drop=True)


class Decoder:
    """Turns label codes back into categories, and imputed medians back into gaps, where the training rows show them."""

    def __init__(self, frame: pd.DataFrame) -> None:
        # pandas stores codes in the narrowest type, and reads true numbers as 64 bits wide.
        self.coded = list(frame.select_dtypes([np.int8, np.int16]))
        medians = {name: column.median() for name, column in frame.select_dtypes(float).items()}
        self.imputed = {name: median for name, median in medians.items() if _is_imputed(frame[name], median)}

    def __call__(self, frame: pd.DataFrame) -> pd.DataFrame:
        frame = frame.copy()
        for name in self.coded:
            frame[name] = frame[name].map("code{}".format).where(frame[name] >= 0).astype("category")
        for name, median in self.imputed.items():
            frame[name] = frame[name].mask(frame[name] == median)
        return frame


class DecodingRegressor:
    """`TFMRegressor`, with its settings, behind a `Decoder`."""

    def __init__(self, **settings: Any) -> None:
        self.regressor = TFMRegressor(**settings)

    def fit(self, X: Any, y: Any) -> Self:
        self.decode_ = Decoder(pd.DataFrame(X))
        self.regressor.fit(self.decode_(pd.DataFrame(X)), y)
        return self

    def predict(self, X: Any) -> np.ndarray:
        return self.regressor.predict(self.decode_(pd.DataFrame(X)))

    def predict_quantiles(self, X: Any, levels: np.ndarray | None = None) -> np.ndarray:
        return self.regressor.predict_quantiles(self.decode_(pd.DataFrame(X)), levels)

    def weights_hash(self) -> str:
        return weights_hash(self.regressor.checkpoint)


def _is_imputed(column: pd.Series, median: float) -> bool:
    """A pile at either end, such as the zeros of an amount, is more likely real."""
    others = column[column != median].value_counts()
    rows = len(column) - others.sum()
    inside = len(others) >= FEWEST_VALUES and column.min() < median < column.max()
    return inside and rows >= max(IMPUTED_ROWS, IMPUTED_EXCESS * others.max())
