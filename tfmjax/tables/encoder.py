"""A frame of mixed columns as the float64 matrix that the model reads."""

import dataclasses
import re
from pathlib import Path
from typing import Any, Self

import numpy as np
import pandas as pd

from tfmjax.tables.categories import Categories
from tfmjax.tables.cells import as_text, matches, with_plain_type
from tfmjax.tables.columns import Dates, Encoding, Numbers
from tfmjax.tables.dates import DateFormat
from tfmjax.tables.frames import as_frame, require_columns
from tfmjax.tables.numerals import table_mark, with_marks
from tfmjax.tables.text import Embeddings, NgramFeatures

_KINDS: dict[str, Any] = {each.kind: each for each in (Numbers, Categories, Dates, NgramFeatures, Embeddings)}
# Past this many distinct strings, a column is many-valued: skrub draws its line in the same place.
FEW_LEVELS = 40
_NEARLY_UNIQUE = 0.9
_TEXT_LENGTH = 16


class TableEncoder:
    """Learns what each column holds, and encodes later tables the same way, matching columns by name.

    Args:
        text_model: A sentence encoder (a Hugging Face name or a folder) for text and many-valued categories.
        dayfirst: Whether 01/02/2024 is in February. Needed only where no date in the column shows it.
        decimal: The decimal mark in strings such as "1,234". Needed only where no other number shows it.

    Attributes:
        names_: The columns seen in `fit`.
        encodings_: What each column became. An empty column, or one of identifiers, has no encoding.
        decimal_: The table's decimal mark, if it has one.
    """

    def __init__(
        self, *, text_model: str | None = None, dayfirst: bool | None = None, decimal: str | None = None
    ) -> None:
        self.text_model = text_model
        self.dayfirst = dayfirst
        self.decimal = decimal

    def fit(self, table: Any, y: np.ndarray | None = None) -> Self:
        """The target `y` only helps to tell whether "a" and "A" are one level or two."""
        frame = with_marks(as_frame(table), self.decimal)
        self.names_: list[str] = list(frame.columns)
        self.decimal_ = table_mark(frame)
        self.encodings_ = [each for name in self.names_ for each in self._choose(with_plain_type(frame[name]), y)]
        if not self.encodings_:
            # The model needs a column, and forecasts the target's own distribution from one that tells it nothing.
            self.encodings_ = [Categories(self.names_[0], [])]
        return self

    def transform(self, table: Any) -> np.ndarray:
        """`[rows, features]`, with NaN for gaps and -1 for a category that `fit` did not see."""
        frame = as_frame(table)
        require_columns(frame, self.names_)
        frame = with_marks(frame[self.names_])
        blocks = [encoding(with_plain_type(frame[encoding.name])) for encoding in self.encodings_]
        return np.hstack(blocks, dtype=np.float64)

    def plain_numbers(self, table: Any, *, by_name: bool) -> np.ndarray | None:
        """What `transform` gives, ten times sooner, if the fit and `table` hold nothing but numbers; otherwise None."""
        if len(self.encodings_) != len(self.names_) or not all(
            isinstance(each, Numbers) and each.plain for each in self.encodings_
        ):
            return None
        if by_name and isinstance(table, pd.DataFrame) and list(table.columns) == self.names_:
            table = table.to_numpy() if all(each.kind in "fiu" for each in table.dtypes) else None
        if (
            type(table) is not np.ndarray
            or table.dtype.kind not in "fiu"
            or table.shape[1:] != (len(self.names_),)
            or not len(table)
        ):
            return None
        return np.where(np.isinf(table), np.nan, table).astype(np.float64, copy=False)

    def add_levels(self, frame: pd.DataFrame) -> None:
        """Gives codes to the frame's new levels, and leaves the old ones theirs."""
        self.encodings_ = [
            each.with_levels_of(with_plain_type(frame[each.name]))
            if isinstance(each, Categories) and each.levels and each.name in frame
            else each
            for each in self.encodings_
        ]

    def settle_dayfirst(self, dayfirst: bool) -> None:
        """For a later table that writes 01/02/2024 where training wrote its dates in another way."""
        for encoding in self.encodings_:
            if isinstance(encoding, Dates):
                encoding.date_format.dayfirst = dayfirst

    def fit_transform(self, table: Any, y: np.ndarray | None = None) -> np.ndarray:
        return self.fit(table, y).transform(table)

    @property
    def trend_(self) -> np.ndarray:
        """Which features are a date column's trend, in days."""
        dated = [isinstance(encoding, Dates) and encoding.dated for encoding in self.encodings_]
        widths = [len(encoding.categorical) for encoding in self.encodings_]
        return np.array(
            [is_date and at == 0 for is_date, width in zip(dated, widths, strict=True) for at in range(width)]
        )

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
        """How each column was read: as any of numbers, categories, dates, n-grams and embeddings."""
        kinds: dict[str, list[str]] = {name: [] for name in self.names_}
        for encoding in self.encodings_:
            kinds[encoding.name].append(encoding.kind)
        return kinds

    def _choose(self, column: pd.Series, y: np.ndarray | None) -> list[Encoding]:
        if column.isna().all():
            return []
        if not isinstance(column.dtype, pd.CategoricalDtype):
            if numbers := Numbers.fit(column):
                return [numbers] if numbers.units else []
            if dates := Dates.fit(column, self.dayfirst):
                return [dates]
        categories = Categories.fit(column, y)
        levels = pd.Series(categories.levels, dtype="string[pyarrow]")
        many = len(levels) > FEW_LEVELS
        encodings: list[Encoding] = []
        # Levels that hardly ever recur tell nothing about a new row.
        if not many or len(levels) < _NEARLY_UNIQUE * as_text(column).count():
            encodings.append(categories)
        if many and (levels.str.len().mean() > _TEXT_LENGTH or matches(levels, " ").mean() > 0.5):
            encodings.append(NgramFeatures.fit(column))
        if many and self.text_model is not None:
            encodings.append(Embeddings.fit(column, self.text_model))
        return encodings

    def to_tree(self, text_folder: Path | None = None) -> tuple[dict[str, np.ndarray], dict[str, Any]]:
        """The fitted state as arrays and JSON-able metadata. A text model from a folder is copied to `text_folder`."""
        arrays, described = {}, []
        for position, encoding in enumerate(self.encodings_):
            fields = dataclasses.asdict(encoding)  # type: ignore[call-overload]
            for key in [key for key, value in fields.items() if isinstance(value, np.ndarray)]:
                arrays[f"{position}_{key}"] = fields.pop(key)
            if text_folder and isinstance(encoding, Embeddings) and encoding.copy_model(text_folder):
                fields["text_model"] = None
            described.append({"kind": encoding.kind, "fields": fields})
        options = {"dayfirst": self.dayfirst, "decimal": self.decimal}
        return arrays, {
            "version": 2,
            "options": options,
            "names": self.names_,
            "decimal": self.decimal_,
            "encodings": described,
        }

    @classmethod
    def from_tree(
        cls, arrays: dict[str, np.ndarray], metadata: dict[str, Any], text_folder: Path | None = None
    ) -> Self:
        if "version" not in metadata:
            metadata = _from_version_1(metadata)
        fields = [dict(described["fields"]) for described in metadata["encodings"]]
        for label, array in arrays.items():
            position, key = label.split("_", 1)
            fields[int(position)][key] = array
        for own in fields:
            if "date_format" in own:
                own["date_format"] = DateFormat(**own["date_format"])
            if own.get("text_model", "") is None:
                own["text_model"] = str(text_folder)
        encoder = cls(**metadata["options"])
        encoder.names_, encoder.decimal_ = metadata["names"], metadata["decimal"]
        encoder.encodings_ = [
            _KINDS[described["kind"]](**own) for described, own in zip(metadata["encodings"], fields, strict=True)
        ]
        return encoder


def _from_version_1(metadata: dict[str, Any]) -> dict[str, Any]:
    """The state that release 0.1.0 saved, such that each cell which it read gives the same features."""
    encodings = []
    for described in metadata["encodings"]:
        kind, fields = described["kind"], dict(described["fields"])
        if kind == "numbers" and fields["decimal"] == "." and not fields["words"]:
            fields["decimal"] = None  # It stood for every column that the file's reader had converted.
        if kind == "dates":
            orders = {}
            if triple := re.search(r"%([dm])([-/.])%([dm])\2%[yY]", fields["date_format"]):
                orders[triple[2]] = f"{triple[1]}{triple[3]}y"
            fields["date_format"] = {
                "dayfirst": metadata["options"]["dayfirst"],
                "orders": orders,
                "last_year": 2068,
                "zone": "UTC",
            }
            fields["had_words"] = fields.pop("allow_words")
        encodings.append({"kind": {"spelling": "n-grams", "meaning": "embeddings"}.get(kind, kind), "fields": fields})
    return metadata | {"decimal": None, "encodings": encodings}
