"""A column's cells: as text, as gaps, and in error messages."""

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

# The name of an index that counts a file's rows, so that an error can point into the file.
FILE_ROW = "row in the file"
_MOSTLY = 0.8
# These mark a gap among numbers or dates. Among words they are words: "NA" may be Namibia.
_GAPS = (
    r"(?i)^(?:n/?a|n\.a\.|nan|nat|<na>|null|none|nil|missing|unknown|not (?:available|applicable)|\\N"
    r"|[?.\x{2013}\x{2014}-]+|#n/a|#[a-z/0]+[!?]|0000-00-00(?: 00:00:00)?)$"
)


def as_text(column: pd.Series) -> pd.Series:
    """Any column as trimmed strings, with blanks missing."""
    cells = pc.utf8_trim_whitespace(pa.array(column.astype("string[pyarrow]").array))
    return _like(column, pc.if_else(pc.equal(cells, ""), None, cells))


def distinct(text: pd.Series) -> tuple[np.ndarray, pd.Series]:
    """Each cell's position among the distinct cells, and those cells. Work is then done once for each."""
    codes, cells = pd.factorize(text, use_na_sentinel=False)
    return codes, pd.Series(cells, name=text.name)


def matches(text: pd.Series, pattern: str) -> np.ndarray:
    """Which cells hold the pattern. Arrow's expressions take linear time, whatever a cell holds."""
    return np.asarray(pc.fill_null(pc.match_substring_regex(pa.array(text.array), pattern), False))


def replace(text: pd.Series, pattern: str, replacement: str) -> pd.Series:
    return _like(text, pc.replace_substring_regex(pa.array(text.array), pattern, replacement))


def extract(text: pd.Series, pattern: str) -> pd.DataFrame:
    """A column for each named group, with empty strings where the group or the pattern does not match."""
    found = pc.extract_regex(pa.array(text.array), pattern)
    groups = {group.name: pc.fill_null(pc.struct_field(found, group.name), "") for group in found.type}
    return pd.DataFrame({name: _like(text, cells) for name, cells in groups.items()})


def cast(text: pd.Series, to: pa.DataType) -> pa.Array:
    """Arrow's strict and fast conversion. It is slow to fail on a long column, so a few cells go first."""
    pc.cast(pa.array(text.iloc[:: 1 + len(text) // 100]), to)
    return pc.cast(pa.array(text.array), to)


def _like(text: pd.Series, cells: pa.Array) -> pd.Series:
    return pd.Series(pd.arrays.ArrowStringArray(cells), text.index, name=text.name)


def tidy(text: pd.Series) -> pd.Series:
    """Numbers or dates with ordinary digits and spaces, and with markers such as `n/a` and `#DIV/0!` missing."""
    return replace(_narrow(text), r"^'|\pZ+", " ").str.strip().mask(matches(text, _GAPS))


def folded(text: pd.Series) -> pd.Series:
    """Names without regard to letter case, spacing and a last full stop."""
    lower = _like(text, pc.utf8_lower(pc.utf8_upper(pa.array(_narrow(text).array))))
    return replace(replace(lower, r"[\s\pZ]+", " "), r"([^.])\.$", r"\1")


def _narrow(text: pd.Series) -> pd.Series:
    """Only cells with full-width forms are normalised: NFKC would also read 10² as 102."""
    wide = matches(text, r"[\x{ff01}-\x{ff5e}]")
    return text.mask(wide, text[wide].str.normalize("NFKC")) if wide.any() else text


def with_plain_type(column: pd.Series) -> pd.Series:
    """Periods, durations, and Arrow's and Python's times as NumPy's dates, or as seconds."""
    if column.dtype == object:
        column = column.infer_objects()
    if isinstance(column.dtype, pd.PeriodDtype):
        return column.dt.to_timestamp()
    if isinstance(column.dtype, pd.ArrowDtype) and column.dtype.kind in "mM":
        column = pa.array(column).to_pandas(date_as_object=False).set_axis(column.index).rename(column.name)
    if column.dtype.kind == "c":
        raise ValueError(f"Complex data not supported, as in column {column.name!r}.")
    return column.dt.total_seconds() if column.dtype.kind == "m" else column


def is_mostly(read: np.ndarray, unread: np.ndarray) -> bool:
    """A column stays numbers or dates when a few of its cells say "on request"."""
    return bool(read.sum() >= _MOSTLY * (read.sum() + unread.sum()))


def first_cell(column: pd.Series, among: np.ndarray) -> str:
    """The first cell that `among` marks, and where it stands."""
    position = int(np.argmax(among))
    where = f"in row {column.index[position]}" if column.index.name == FILE_ROW else f"at position {position}"
    return f"{column.iloc[position : position + 1].tolist()[0]!r} {where}"
