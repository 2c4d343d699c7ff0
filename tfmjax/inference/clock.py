"""What a table's features say of the time."""

from typing import NamedTuple, Self

import numpy as np

from tfmjax.inference.rows import TrainingRows
from tfmjax.inference.screening import ranks, spaced

_DRIFTING, _TELLS_TIME = 0.9, 0.99  # rank correlations with the time
_MOST_ROWS = 20_000


class Clock(NamedTuple):
    """The features that move with time, and the one that tells it, if any does."""

    drifting: np.ndarray
    feature: int | None
    line: tuple[float, float]  # from that feature to the time: a slope and an intercept
    span: float  # of the training times

    @classmethod
    def of(cls, rows: TrainingRows) -> Self | None:
        if rows.time is None:
            return None
        sample, span = spaced(np.arange(len(rows)), _MOST_ROWS), float(np.ptp(rows.time)) or 1.0
        x, time = rows.x[sample], rows.time[sample]
        agreement = np.where(rows.categorical, 0, np.array([ranks(column) for column in x.T]) @ ranks(time))
        drifting, best = np.flatnonzero(np.abs(agreement) > _DRIFTING), int(agreement.argmax())
        if agreement[best] < _TELLS_TIME:
            return cls(drifting, None, (0.0, 0.0), span)
        known = np.isfinite(x[:, best])
        slope = time[known].std() / x[known, best].std()
        return cls(drifting, best, (slope, time[known].mean() - slope * x[known, best].mean()), span)

    def times(self, x: np.ndarray) -> np.ndarray | None:
        return None if self.feature is None else self.line[0] * x[:, self.feature] + self.line[1]
