"""A balanced tree that splits rows into neighbourhoods."""

from typing import NamedTuple

import numpy as np


class Partition(NamedTuple):
    """Node `i` has children `2i + 1` and `2i + 2`, and cuts across its rows' principal direction at their median."""

    directions: np.ndarray
    thresholds: np.ndarray

    def route(self, places: np.ndarray) -> np.ndarray:
        """The leaf of each row."""
        node = np.zeros(len(places), int)
        for _ in range(len(self.thresholds).bit_length()):
            node = 2 * node + 1 + (np.vecdot(places, self.directions[node]) > self.thresholds[node])
        return node - len(self.thresholds)


def partition(places: np.ndarray, leaf_rows: int) -> tuple[Partition, list[np.ndarray]]:
    """The tree, and the rows of each leaf."""
    leaves, directions, thresholds = [np.arange(len(places))], [], []
    while max(map(len, leaves)) > leaf_rows:
        parents, leaves = leaves, []
        for rows in parents:
            sample = places[rows[:: -(-len(rows) // 512)]]
            sample = sample - sample.mean(axis=0)
            direction = sample[np.abs(sample).sum(axis=1).argmax()]
            for _ in range(8):
                direction = (sample @ direction) @ sample
                direction /= np.linalg.norm(direction) or 1
            along = places[rows] @ direction
            order, half = np.argsort(along, kind="stable"), len(rows) // 2
            directions.append(direction)
            thresholds.append(along[order[half - 1 : half + 1]].mean())
            leaves += [np.sort(rows[order[:half]]), np.sort(rows[order[half:]])]
    return Partition(np.reshape(directions, (len(directions), places.shape[1])), np.array(thresholds)), leaves
