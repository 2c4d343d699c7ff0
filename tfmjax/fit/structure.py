"""The groups and times of new rows, for a fit that had them."""

from typing import Any

import numpy as np

from tfmjax.fit.fitted import Fit
from tfmjax.inference.clock import Clock
from tfmjax.tables import frames


def read(fit: Fit, table: Any, x: np.ndarray, groups: Any, time: Any) -> tuple[np.ndarray | None, np.ndarray | None]:
    """Each is what the caller gives, as values or a column's name; or else it comes from the column that held it."""
    for name, given, had in (("groups", groups, fit.rows.groups), ("time", time, fit.rows.time)):
        if given is not None and had is None:
            raise ValueError(f"{name} was given, but the fit had none. Pass {name}= to fit too.")
    frame, labels, times = fit.schema.frame(table), None, None
    if fit.rows.groups is not None:
        if (groups := fit.schema.groups if groups is None else groups) is None:
            raise ValueError("The fit had groups that are no column of X, so this needs them too: pass groups=.")
        labels = frames.as_groups(frames.column_or_values(frame, groups), len(x))
    if time is not None:
        times = frames.as_times(frames.column_or_values(frame, time), len(x), fit.settings.dayfirst)
    elif (clock := Clock.of(fit.rows)) is not None and ((times := clock.times(x)) is None or np.isnan(times).any()):
        raise ValueError("The fit had a time that X does not tell for every row, so this needs it too: pass time=.")
    return labels, times
