"""Rows for the teacher to forecast: like new rows from the training rows' source, and a few that are unlike them."""

import numpy as np

from tfmjax.distil.network import REACH
from tfmjax.inference.screening import ranks

_MOST_ANCHORS = 20_000
_NEIGHBOURS = 12
_SIDEWAYS = 0.4  # towards a second neighbour, so that rows leave the segments between the training rows
_SWAPPED = 0.3  # of the rows take a column from any row at all, which parts the effects of columns that go together
_UNUSUAL = 0.06  # of the rows lie past the ends of a column, or have a new level in it


def draw_queries(x: np.ndarray, categorical: np.ndarray, count: int, random: np.random.Generator) -> np.ndarray:
    from sklearn.neighbors import NearestNeighbors

    low, high = np.fmin.reduce(x), np.fmax.reduce(x)
    x, rows = x[random.permutation(len(x))[:_MOST_ANCHORS]], np.arange(count)
    places = np.column_stack([ranks(column) for column in x.T]).astype(np.float32)
    near = NearestNeighbors(n_neighbors=min(_NEIGHBOURS, len(x)), algorithm="brute").fit(places).kneighbors(places)[1]
    anchor = rows % len(x)
    own, first, second = (x[anchor], *(x[near[anchor, random.integers(near.shape[1], size=count)]] for _ in range(2)))
    along = random.random((count, 1))
    moved = own + along * (first - own) + _SIDEWAYS * random.normal(size=(count, 1)) * (second - own)
    queries = np.where(categorical | np.isnan(moved), np.where(random.random(own.shape) < along, first, own), moved)
    queries = queries.clip(low, high)
    for column, drawn in zip(x.T, queries.T, strict=True):
        known = column[~np.isnan(column)]
        if 1 < len(values := np.unique(known)) < 0.9 * len(known):
            nearest = values[(values[1:] / 2 + values[:-1] / 2).searchsorted(drawn)]
            np.copyto(drawn, nearest, where=~np.isnan(drawn))

    column, kind = random.integers(x.shape[1], size=count), random.random(count)
    swapped, unusual = kind < _SWAPPED, kind > 1 - _UNUSUAL
    queries[rows[swapped], column[swapped]] = x[random.integers(len(x), size=swapped.sum()), column[swapped]]
    past = REACH * random.random(count) ** 2 * (high - low)[column]
    beyond = np.where(random.random(count) < 0.5, low[column] - past, high[column] + past)
    queries[rows[unusual], column[unusual]] = np.where(categorical[column], -1, beyond)[unusual]
    return queries
