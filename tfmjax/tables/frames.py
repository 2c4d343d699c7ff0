"""Whatever users pass as a table, a target, weights, groups or times, as pandas and NumPy objects."""

import difflib
from collections.abc import Iterable
from typing import Any

import numpy as np
import pandas as pd

from tfmjax.tables.cells import as_text, find_date_format
from tfmjax.tables.columns import read_days, read_numbers


def has_column_names(table: Any) -> bool:
    """Whether columns can be matched by name. Numbered columns, as in an array, are matched by position."""
    names = getattr(table, "column_names", getattr(table, "columns", ()))
    return any(isinstance(name, str) for name in names)


def as_frame(table: Any) -> pd.DataFrame:
    """A pandas, Polars or Arrow table, or a 2-D array, with distinct strings for column names."""
    if hasattr(table, "to_pandas"):
        table = table.to_pandas()
    if not isinstance(table, pd.DataFrame) or 0 in table.shape:
        from sklearn.utils import check_array  # Slow to import, and frames do without it.

        if isinstance(table, np.ma.MaskedArray):
            table = table.tolist()
        # NumPy would turn a list that mixes numbers and strings into strings throughout.
        cells = np.array(table, object) if isinstance(table, list | tuple) else table
        table = pd.DataFrame(check_array(cells, dtype=None, ensure_all_finite=False, input_name="X")).infer_objects()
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


def _per_row(values: Any, rows: int, name: str) -> pd.Series:
    """One value for each row, by position: a pandas index plays no part."""
    if hasattr(values, "to_pandas"):
        values = values.to_pandas()
    if not isinstance(values, pd.Series):
        values = np.asarray(values, object if isinstance(values, list | tuple) else None)
    if values.shape != (rows,):
        raise ValueError(f"{name} must hold one value for each of the {rows} rows, but has shape {values.shape}.")
    return pd.Series(values, name=name).reset_index(drop=True).infer_objects()


def _refuse(column: pd.Series, bad: np.ndarray, expected: str) -> None:
    if bad.any():
        first = int(np.argmax(bad))
        raise ValueError(
            f"{column.name} must hold {expected}, but {bad.sum()} of its {len(bad)} values do not qualify. "
            f"The first is {column.iloc[first : first + 1].tolist()[0]!r}, at position {first}."
        )


def as_target(y: Any, rows: int) -> np.ndarray:
    """Finite float64 values, or a ValueError with the count and first position of NaN, inf and strings."""
    column = _per_row(y, rows, "y")
    values, _ = read_numbers(column)
    bad = ~np.isfinite(values)
    if not pd.api.types.is_numeric_dtype(column):
        bad |= np.array([isinstance(value, str | bytes) for value in column])
    _refuse(column, bad, "finite numbers (no NaN, inf or strings)")
    return values.copy()


def as_weights(sample_weight: Any, rows: int) -> np.ndarray:
    """Finite weights, none negative and not all zero."""
    column = _per_row([sample_weight] * rows if np.isscalar(sample_weight) else sample_weight, rows, "sample_weight")
    weights, _ = read_numbers(column)
    _refuse(column, ~(np.isfinite(weights) & (weights >= 0)), "finite numbers from 0 up")
    if not weights.any():
        raise ValueError("sample_weight is zero for all rows; at least one weight must be above zero.")
    return weights.copy()


def as_groups(groups: Any, rows: int) -> np.ndarray:
    """A whole-number code for each row's group. Rows without a group form one."""
    return pd.factorize(_per_row(groups, rows, "groups"), use_na_sentinel=False)[0]


def as_times(time: Any, rows: int, dayfirst: bool | None = None) -> np.ndarray:
    """Numbers or dates, as numbers in the same order."""
    column = _per_row(time, rows, "time")
    values, words = read_numbers(column)
    if words.any():
        values, _ = read_days(column, find_date_format(as_text(column), dayfirst=dayfirst, share=0.5) or "ISO8601")
    _refuse(column, ~np.isfinite(values), "a number or a date in every row")
    return values.copy()
