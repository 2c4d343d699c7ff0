"""The rows that a fit learns from, and the limits on their size."""

import dataclasses
from typing import NamedTuple, Self

import numpy as np

MOST_ROWS = 2_000_000
MOST_COLUMNS = 2_500
MOST_CELLS = 200_000_000
MOST_APPENDED, _MOST_UNUSUAL = 0.4, 0.05  # as shares of the earlier rows, and of the later ones


@dataclasses.dataclass(frozen=True)
class TrainingRows:
    """`x` is float64 with NaN for gaps, and `weight` is each row's precision, above zero."""

    x: np.ndarray
    categorical: np.ndarray
    y: np.ndarray
    weight: np.ndarray
    groups: np.ndarray | None = None
    time: np.ndarray | None = None
    appended: np.ndarray | None = None  # the rows that join the GP once the others have set its kernel

    def __post_init__(self) -> None:
        sizes = {"rows": (len(self.x), MOST_ROWS), "columns": (self.x.shape[1], MOST_COLUMNS)}
        for name, (size, limit) in (sizes | {"cells": (self.x.size, MOST_CELLS)}).items():
            if size > limit:
                raise ValueError(f"The table has {size:,} {name} once encoded, and the limit is {limit:,}. Use fewer.")

    def __len__(self) -> int:
        return len(self.y)

    def take(self, index: np.ndarray | slice) -> Self:
        per_row = {name: array for name, array in vars(self).items() if name != "categorical" and array is not None}
        return dataclasses.replace(self, **{name: array[index] for name, array in per_row.items()})

    def joined(self, later: Self) -> Self:
        per_row = (name for name, array in vars(self).items() if name != "categorical" and array is not None)
        return dataclasses.replace(
            self, **{name: np.concatenate([vars(self)[name], vars(later)[name]]) for name in per_row}
        )


def row_keys(x: np.ndarray) -> np.ndarray:
    """Each row as bytes. Adding zero turns -0.0 into 0.0, and infinity counts as missing, so equal rows are equal."""
    plain = np.ascontiguousarray(np.column_stack([np.where(np.isfinite(x), x + 0.0, np.inf), np.zeros(len(x))]))
    return plain.view(f"V{plain.shape[1] * 8}")[:, 0]


class DuplicateGroups(NamedTuple):
    """The groups of rows with equal features."""

    label: np.ndarray  # of each row
    first: np.ndarray  # each group's first row

    @classmethod
    def of(cls, x: np.ndarray) -> Self:
        _, first, label = np.unique(row_keys(x), return_index=True, return_inverse=True)
        return cls(label, first)

    def pool(self, rows: TrainingRows) -> tuple[np.ndarray, np.ndarray]:
        """Each group's total weight, and its weighted mean target."""
        weight = np.bincount(self.label, rows.weight)
        return weight, np.bincount(self.label, rows.y * (rows.weight / weight[self.label]))


def can_append(rows: TrainingRows, later: np.ndarray) -> bool:
    """Whether the rows marked `later` are few and ordinary enough to join the GP under the others' kernel."""
    if later.sum() > MOST_APPENDED * (~later).sum():
        return False
    x, earlier, label = rows.x[later], rows.x[~later], DuplicateGroups.of(rows.x).label
    outside = ((x < np.fmin.reduce(earlier)) | (x > np.fmax.reduce(earlier))).any(axis=1)
    # Chance alone puts one row in n + 1 past each end of each column.
    chance = 2 * rows.x.shape[1] / len(earlier)
    return bool(
        outside.mean() <= _MOST_UNUSUAL + chance and (np.bincount(label)[label[later]] > 1).mean() <= _MOST_UNUSUAL
    )
