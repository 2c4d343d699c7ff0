"""The arrays that the prior, real-table batches and the model exchange."""

import dataclasses
from typing import NamedTuple

import numpy as np
from jaxtyping import Array, Bool, Float


class Table(NamedTuple):
    """One regression task. A batch adds a leading `tables` axis to every field.

    NaN is the only mask: in `x` it is a missing cell, a column that is NaN throughout is padding, and so is
    a row whose target is NaN. Categorical columns hold whole-number codes in no meaningful order.
    """

    x: Float[Array, "rows columns"]
    y: Float[Array, " rows"]
    categorical: Bool[Array, " columns"]
    query_x: Float[Array, "queries columns"]
    query_y: Float[Array, " queries"]


@dataclasses.dataclass(frozen=True)
class Shape:
    """The padded size of a table. Each shape costs one compilation."""

    rows: int
    queries: int
    columns: int


def pad(array: np.ndarray, shape: tuple[int, ...], value: float = np.nan) -> np.ndarray:
    padded = np.full(shape, value, array.dtype)
    padded[tuple(map(slice, array.shape))] = array
    return padded
