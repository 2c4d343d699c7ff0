"""A frame of mixed columns as the float64 matrix that the model reads."""

import dataclasses
from typing import Any, Self

import numpy as np
import pandas as pd

from tfmjax.tables.cells import as_text, find_date_format
from tfmjax.tables.columns import Categories, Dates, Encoding, Numbers, read_levels, read_numbers
from tfmjax.tables.frames import as_frame, require_columns
from tfmjax.tables.text import Meaning, Spelling

_KINDS: dict[str, Any] = {kind.__name__.lower(): kind for kind in (Numbers, Categories, Dates, Spelling, Meaning)}
# Past this many distinct strings, a column is many-valued: skrub draws its line in the same place.
FEW_LEVELS = 40
# A column stays numbers or dates when a few of its cells say "<5" or "unknown".
_MOSTLY = 0.8
_NEARLY_UNIQUE = 0.9
_TEXT_LENGTH = 16


class TableEncoder:
    """Learns what each column holds, and encodes later tables the same way, matching columns by name.

    Args:
        text_model: A sentence encoder (a Hugging Face name or a folder) for text and many-valued categories.
        dayfirst: Whether 01/02/2024 is in February. Needed only where no date in the column shows it.

    Attributes:
        names_: The columns seen in `fit`.
        encodings_: What each column became. An empty column, or one of identifiers, has no encoding.
    """

    def __init__(self, *, text_model: str | None = None, dayfirst: bool | None = None) -> None:
        self.text_model = text_model
        self.dayfirst = dayfirst

    def fit(self, table: Any) -> Self:
        frame = as_frame(table)
        self.names_: list[str] = list(frame.columns)
        self.encodings_ = [encoding for _, column in frame.items() for encoding in self._choose(column)]
        if not self.encodings_:
            # The model needs a column, and forecasts the target's own distribution from one that tells it nothing.
            self.encodings_ = [Categories(self.names_[0], [])]
        return self

    def transform(self, table: Any) -> np.ndarray:
        """`[rows, features]`, with NaN for gaps and -1 for a category that `fit` did not see."""
        frame = as_frame(table)
        require_columns(frame, self.names_)
        return np.hstack([encoding(frame[encoding.name]) for encoding in self.encodings_], dtype=np.float64)

    def fit_transform(self, table: Any) -> np.ndarray:
        return self.fit(table).transform(table)

    @property
    def categorical_(self) -> np.ndarray:
        """Which features are category codes."""
        return np.array([flag for encoding in self.encodings_ for flag in encoding.categorical])

    @property
    def sources_(self) -> np.ndarray:
        """The name of the column behind each feature."""
        return np.array([encoding.name for encoding in self.encodings_ for _ in encoding.categorical], object)

    @property
    def kinds_(self) -> dict[str, list[str]]:
        """How each column was read: as any of numbers, categories, dates, spelling and meaning."""
        kinds: dict[str, list[str]] = {name: [] for name in self.names_}
        for encoding in self.encodings_:
            kinds[encoding.name].append(type(encoding).__name__.lower())
        return kinds

    def _choose(self, column: pd.Series) -> list[Encoding]:
        if column.isna().all():
            return []
        if pd.api.types.is_datetime64_any_dtype(column):
            return [Dates.fit(column, "ISO8601")]
        if not isinstance(column.dtype, pd.CategoricalDtype):
            values, words = read_numbers(column)
            numbers = np.isfinite(values).sum()
            if numbers >= _MOSTLY * (numbers + words.sum()):
                return [Numbers.fit(column, words)] if numbers else []
            if date_format := find_date_format(as_text(column), dayfirst=self.dayfirst, share=_MOSTLY):
                return [Dates.fit(column, date_format)]
        return self._choose_for_strings(column)

    def _choose_for_strings(self, column: pd.Series) -> list[Encoding]:
        cells = read_levels(column).dropna()
        levels = cells.drop_duplicates()
        many = len(levels) > FEW_LEVELS
        encodings: list[Encoding] = []
        # Levels that hardly ever recur tell nothing about a new row.
        if not many or len(levels) < _NEARLY_UNIQUE * len(cells):
            encodings.append(Categories(str(column.name), sorted(levels)))
        if many and (levels.str.len().mean() > _TEXT_LENGTH or levels.str.contains(" ").mean() > 0.5):
            encodings.append(Spelling.fit(column))
        if many and self.text_model is not None:
            encodings.append(Meaning.fit(column, self.text_model))
        return encodings

    def to_tree(self) -> tuple[dict[str, np.ndarray], dict[str, Any]]:
        """The fitted state as arrays and JSON-able metadata."""
        arrays, described = {}, []
        for position, encoding in enumerate(self.encodings_):
            fields = dataclasses.asdict(encoding)  # type: ignore[call-overload]
            for key in [key for key, value in fields.items() if isinstance(value, np.ndarray)]:
                arrays[f"{position}_{key}"] = fields.pop(key)
            described.append({"kind": type(encoding).__name__.lower(), "fields": fields})
        options = {"text_model": self.text_model, "dayfirst": self.dayfirst}
        return arrays, {"options": options, "names": self.names_, "encodings": described}

    @classmethod
    def from_tree(cls, arrays: dict[str, np.ndarray], metadata: dict[str, Any]) -> Self:
        fields = [dict(described["fields"]) for described in metadata["encodings"]]
        for label, array in arrays.items():
            position, key = label.split("_", 1)
            fields[int(position)][key] = array
        encoder = cls(**metadata["options"])
        encoder.names_ = metadata["names"]
        encoder.encodings_ = [
            _KINDS[described["kind"]](**own) for described, own in zip(metadata["encodings"], fields, strict=True)
        ]
        return encoder
