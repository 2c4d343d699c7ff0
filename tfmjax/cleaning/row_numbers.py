"""Columns that only number the rows."""

import numpy as np

_LEAST_ROWS = 20
_LEAST_FILLED = 1 / 5  # of the numbers in its range, since a table may be a sample of a file's rows
_SORTED = 0.98  # the share of steps that keep to one direction
# Neighbouring gaps between sorted draws differ by a median factor of 3. Those of a trend or a running total hardly do.
_UNEVEN = 2


def is_row_number(column: np.ndarray) -> bool:
    if len(column) < _LEAST_ROWS or not np.isfinite(column).all() or (column != np.round(column)).any():
        return False
    return np.ptp(column) * _LEAST_FILLED < len(column) == len(np.unique(column))


def is_sorted_by(y: np.ndarray, number: np.ndarray) -> bool:
    """Whether the rows were sorted by their target before they were numbered, so that the number leaks it."""
    steps = np.diff(y[np.argsort(number)])
    moves = np.flatnonzero(steps)
    if not len(moves) or max(np.mean(steps[moves] > 0), np.mean(steps[moves] < 0)) < _SORTED:
        return False
    if 2 * len(moves) < len(steps):
        return True  # Runs of equal targets, in order, are what sorting leaves of a discrete target.
    return bool(np.median(np.abs(np.diff(np.log(np.abs(steps[moves]))))) > np.log(_UNEVEN))
