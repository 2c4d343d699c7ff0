"""The rows that a fit learns from, and the limits on their size."""

import dataclasses
from typing import Self

import numpy as np

MOST_ROWS = 2_000_000
MOST_COLUMNS = 2_500
MOST_CELLS = 200_000_000


@dataclasses.dataclass(frozen=True)
class TrainingRows:
    """`x` is float64 with NaN for gaps, and `weight` is each row's precision."""

    x: np.ndarray
    categorical: np.ndarray
    y: np.ndarray
    weight: np.ndarray

    def __post_init__(self) -> None:
        sizes = {"rows": (len(self.x), MOST_ROWS), "columns": (self.x.shape[1], MOST_COLUMNS)}
        for name, (size, limit) in (sizes | {"cells": (self.x.size, MOST_CELLS)}).items():
            if size > limit:
                raise ValueError(f"The table has {size:,} {name} once encoded, and the limit is {limit:,}. Use fewer.")

    def __len__(self) -> int:
        return len(self.y)

    def take(self, index: np.ndarray | slice) -> Self:
        return dataclasses.replace(self, x=self.x[index], y=self.y[index], weight=self.weight[index])


def copy_labels(x: np.ndarray) -> np.ndarray:
    """A label that rows share exactly when their features are equal."""
    # Adding zero turns -0.0 into 0.0, and infinity counts as missing: equal rows then have equal bytes.
    plain = np.ascontiguousarray(np.column_stack([np.where(np.isfinite(x), x + 0.0, np.inf), np.zeros(len(x))]))
    return np.unique(plain.view(f"V{plain.shape[1] * 8}")[:, 0], return_inverse=True)[1]


def twin_groups(rows: TrainingRows) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
    """Each row's group of equal rows; and each group's first row, total weight and weighted mean target."""
    _, first, group = np.unique(copy_labels(rows.x), return_index=True, return_inverse=True)
    weight = np.bincount(group, rows.weight)
    return group, first, weight, np.bincount(group, rows.y * (rows.weight / weight[group]))
