"""Whatever users pass as a table, as a pandas frame."""

import difflib
from collections.abc import Iterable
from typing import Any

import pandas as pd


def as_frame(table: Any) -> pd.DataFrame:
    """A pandas, Polars or Arrow table, or a 2-D array, with distinct strings for column names."""
    if hasattr(table, "to_pandas"):
        table = table.to_pandas()
    if not isinstance(table, pd.DataFrame) or 0 in table.shape:
        from sklearn.utils import check_array  # Slow to import, and frames do without it.

        table = pd.DataFrame(check_array(table, dtype=None, ensure_all_finite=False, input_name="X"))
    frame = table.rename(columns=str).reset_index(drop=True)
    if frame.columns.has_duplicates:
        raise ValueError(f"Two columns are named {frame.columns[frame.columns.duplicated()][0]!r}. Rename one.")
    return frame


def require_columns(frame: pd.DataFrame, names: Iterable[str], where: str = "The table") -> None:
    """Raises a ValueError that names the first missing column, and the nearest one that is there."""
    names = list(names)
    for name in names:
        if name not in frame.columns:
            spare = {str(column).lower(): column for column in frame.columns if column not in names}
            nearest = difflib.get_close_matches(name.lower(), spare, n=1)
            listed = ", ".join(map(repr, frame.columns[:8])) + (", ..." if frame.shape[1] > 8 else "")
            hint = f"Did you mean {spare[nearest[0]]!r}?" if nearest else f"Its columns are {listed}."
            raise ValueError(f"{where} has no column {name!r}. {hint}")
