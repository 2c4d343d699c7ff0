"""A tree that cuts a table into cells of equally many rows, and gives each cell the rows nearest to it."""

from typing import NamedTuple

import numpy as np

_SAMPLE = 1024


class Cut(NamedTuple):
    """Each side is another cut, or the number of a cell."""

    direction: np.ndarray
    threshold: float
    below: "Cut | int"
    above: "Cut | int"


def _along(points: np.ndarray, direction: np.ndarray) -> np.ndarray:
    """A matrix product's last bits depend on the other rows, and could send a row away from its duplicates."""
    return np.einsum("rc,c->r", np.ascontiguousarray(points), direction)


def route(tree: Cut | int, points: np.ndarray) -> np.ndarray:
    """The cell of each row."""
    if isinstance(tree, int):
        return np.full(len(points), tree)
    cells, above = np.empty(len(points), int), _along(points, tree.direction) > tree.threshold
    cells[~above], cells[above] = route(tree.below, points[~above]), route(tree.above, points[above])
    return cells


def _long_direction(points: np.ndarray, random: np.random.Generator) -> np.ndarray:
    """A few steps of the power method: near the principal direction, but not the same for every tree."""
    centred, direction = points - points.mean(axis=0), random.standard_normal(int(points.shape[1]))
    for _ in range(4):
        direction = (centred @ direction) @ centred
        direction /= np.linalg.norm(direction) or 1
    return direction


def partition(
    points: np.ndarray, cells: int, size: int, random: np.random.Generator
) -> tuple[Cut | int, list[np.ndarray]]:
    """The tree, and `size` rows for each cell: its own, of which the first go first, and then the nearest others."""
    members: list[np.ndarray] = []

    def grow(rows: np.ndarray, cells: int, outside: np.ndarray) -> Cut | int:
        # Duplicates cannot be parted, so a cut may leave a side with few rows or with all of them.
        if cells == 1 or len(rows) <= 1:
            near = np.flatnonzero(outside <= np.partition(outside, size - 1)[size - 1])
            members.append(near[np.argsort(outside[near], kind="stable")[:size]])
            return len(members) - 1
        direction = _long_direction(points[rows[:_SAMPLE]], random)
        along = _along(points, direction)
        threshold = np.quantile(along[rows], (cells // 2) / cells)
        above = along[rows] > threshold
        if not above.any():
            threshold = np.nextafter(threshold, -np.inf)
            above = along[rows] > threshold
        if above.all():
            return grow(rows, 1, outside)
        share = int(np.clip(round(cells * above.mean()), 1, cells - 1))
        below_tree = grow(rows[~above], cells - share, np.maximum(outside, along - threshold))
        return Cut(direction, threshold, below_tree, grow(rows[above], share, np.maximum(outside, threshold - along)))

    return grow(np.arange(len(points)), cells, np.zeros(len(points))), members
