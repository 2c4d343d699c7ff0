"""Whatever users pass as a table, a target, weights, groups or times, as pandas and NumPy objects."""

import difflib
from collections.abc import Iterable
from typing import Any

import numpy as np
import pandas as pd

from tfmjax.tables.cells import FILE_ROW, first_cell, with_plain_type
from tfmjax.tables.columns import Dates, read_numbers
from tfmjax.tables.dates import DAY, parse_dates


def column_names(table: Any) -> list[str]:
    """As strings, with the levels of a MultiIndex joined by slashes. An array has none."""
    names = getattr(table, "column_names", getattr(table, "columns", ()))
    return ["/".join(filter(None, map(str, name))) if isinstance(name, tuple) else str(name) for name in names]


def has_column_names(table: Any) -> bool:
    """Whether columns can be matched by name. The 0, 1, 2, ... that pandas gives an array's columns are no names."""
    names = list(getattr(table, "column_names", getattr(table, "columns", ())))
    return not all(isinstance(name, int | np.integer) and name == position for position, name in enumerate(names))


def as_later_frame(table: Any, names: list[str], named: bool) -> pd.DataFrame:
    """A table to forecast, under the training table's `names`: by name if both have names, otherwise by position."""
    frame = as_frame(table)
    if (named and has_column_names(table)) or set(column_names(table)) == set(names):
        return frame
    if frame.shape[1] != len(names):
        raise ValueError(
            f"X has {frame.shape[1]} features, but TFMRegressor is expecting {len(names)} features as input."
        )
    return frame.set_axis(names, axis=1)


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
    frame = table.set_axis(column_names(table), axis=1)
    if frame.index.name != FILE_ROW:
        frame = frame.reset_index(drop=True)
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


def column_or_values(frame: pd.DataFrame, values: Any) -> Any:
    """A string names a column."""
    if not isinstance(values, str):
        return values
    require_columns(frame, [values])
    return frame[values]


def _per_row(values: Any, rows: int, name: str) -> pd.Series:
    """One value for each row, by position: a pandas index plays no part."""
    if hasattr(values, "to_pandas"):
        values = values.to_pandas()
    if isinstance(values, np.ma.MaskedArray):
        values = values.tolist()
    if not isinstance(values, pd.Series):
        values = np.asarray(values, object if isinstance(values, list | tuple) else None)
    if values.shape != (rows,):
        raise ValueError(f"{name} must hold one value for each of the {rows} rows, but has shape {values.shape}.")
    column = values.rename(name) if isinstance(values, pd.Series) else pd.Series(values, name=name)
    return column.infer_objects()


def _refuse(column: pd.Series, bad: np.ndarray, expected: str) -> None:
    if bad.any():
        raise ValueError(
            f"{column.name} must hold {expected}, but {bad.sum()} of its {len(bad)} values do not qualify. "
            f"The first is {first_cell(column, bad)}."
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


def as_exposure(exposure: Any, rows: int, decimal: str | None = None) -> np.ndarray:
    """One number serves all rows."""
    column = _per_row([exposure] * rows if np.isscalar(exposure) else exposure, rows, "exposure")
    values, _ = read_numbers(column, decimal)
    _refuse(column, ~(np.isfinite(values) & (values >= 0)), "finite numbers from 0 up")
    return values.copy()


def as_labels(labels: Any, rows: int) -> tuple[np.ndarray, pd.Index]:
    """Each row's position among the distinct labels, and those, sorted. A gap is a label too, and comes last."""
    return pd.factorize(_per_row(labels, rows, "by"), sort=True, use_na_sentinel=False)


def as_groups(groups: Any, rows: int) -> np.ndarray:
    """A whole-number code for each row's group. Rows without a group form one."""
    return pd.factorize(_per_row(groups, rows, "groups"), use_na_sentinel=False)[0]


def as_times(time: Any, rows: int, dayfirst: bool | None = None) -> np.ndarray:
    """Numbers or dates, as numbers in the same order."""
    column = _per_row(time, rows, "time")
    column = with_plain_type(column.astype(object) if isinstance(column.dtype, pd.CategoricalDtype) else column)
    if (dates := Dates.fit(column, dayfirst)) is None:
        values, _ = read_numbers(column)
    else:
        cells, _ = parse_dates(column, dates.date_format)
        values = (cells["seconds"] - cells["offset"].fillna(0)).to_numpy() / DAY
    _refuse(column, ~np.isfinite(values), "a number or a date in every row")
    return values.copy()
