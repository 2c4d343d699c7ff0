"""Screening for tables with more columns than rows, where the solver would otherwise fit chance."""

import numpy as np

from tfmjax.inference.rows import TrainingRows

WIDEST_PRETRAINED = 160
_FEWEST = 8


def _ranks(values: np.ndarray) -> np.ndarray:
    """Centred mid-ranks of unit length. A gap takes the middle."""
    known = np.isfinite(values)
    ordered = np.sort(values[known])
    ranks = np.where(known, ordered.searchsorted(values) + ordered.searchsorted(values, "right") - len(ordered), 0)
    return ranks / (np.linalg.norm(ranks) or 1)


def screen(rows: TrainingRows) -> np.ndarray | None:
    """The columns to keep, or None for all. Categories always stay, since their codes have no order to test."""
    columns = rows.x.shape[1]
    if columns <= max(WIDEST_PRETRAINED, len(rows)):
        return None
    y = _ranks(rows.y)
    # The distance from the middle rank finds a U-shaped effect, which the rank itself would miss.
    trends = (_ranks(column) for column in rows.x.T)
    strength = np.sqrt(len(rows)) * np.array([max(abs(r @ y), abs(_ranks(np.abs(r)) @ y)) for r in trends])
    # Hardly any of that many unrelated columns passes this by chance.
    count = np.clip((strength > np.sqrt(2 * np.log(columns))).sum(), _FEWEST, WIDEST_PRETRAINED)
    return np.union1d(np.argsort(-strength)[:count], np.flatnonzero(rows.categorical))
