"""How a fit reads later tables."""

import copy
import dataclasses
from pathlib import Path
from typing import Any, Self

import numpy as np
import pandas as pd

from tfmjax.tables import TableEncoder, frames


@dataclasses.dataclass(frozen=True)
class Schema:
    """An exposure travels as one of the encoder's columns: the table's own, or else one added after the last."""

    encoder: TableEncoder
    named_columns: bool
    exposure: str | None = None
    exposure_added: bool = False
    groups: str | None = None  # the column that holds them, if one does

    @property
    def names(self) -> list[str]:
        """Of the user's columns."""
        return self.encoder.names_[:-1] if self.exposure_added else self.encoder.names_

    @property
    def exposure_feature(self) -> int | None:
        return None if self.exposure is None else self.encoder.sources_.tolist().index(self.exposure)

    def features_of(self, names: list[str]) -> np.ndarray:
        """`[names, features]`: which features come from each column."""
        return self.encoder.sources_ == np.array(names, object)[:, None]

    def frame(self, table: Any) -> pd.DataFrame:
        """Columns are matched by name where both tables have names, and otherwise by position."""
        return frames.as_later_frame(table, self.names, self.named_columns)

    def encode(self, table: Any, exposure: Any = None) -> np.ndarray:
        if self.exposure is None:
            if exposure is not None:
                raise ValueError("exposure was given, but the fit had none. Pass exposure= to fit too.")
            x = self.encoder.plain_numbers(table, by_name=self.named_columns)
            return self.encoder.transform(self.frame(table)) if x is None else x
        if exposure is None and self.exposure_added:
            raise ValueError("The fit had an exposure, so this needs one too: pass exposure=, or exposure=1 for rates.")
        frame = self.frame(table)
        given = frames.column_or_values(frame, self.exposure if exposure is None else exposure)
        return self.encoder.transform(
            frame.assign(**{self.exposure: frames.as_exposure(given, len(frame), self.encoder.decimal_)})
        )

    def with_levels_of(self, table: Any) -> Self:
        """Levels that are new in `table` get codes after the old ones."""
        encoder = copy.copy(self.encoder)
        encoder.add_levels(self.frame(table))
        return dataclasses.replace(self, encoder=encoder)

    def to_tree(self, text_folder: Path) -> tuple[dict[str, np.ndarray], dict[str, Any]]:
        arrays, encoder = self.encoder.to_tree(text_folder)
        return arrays, vars(self) | {"encoder": encoder}

    @classmethod
    def from_tree(cls, arrays: dict[str, np.ndarray], metadata: dict[str, Any], text_folder: Path) -> Self:
        fields = {each.name: metadata[each.name] for each in dataclasses.fields(cls)[1:] if each.name in metadata}
        return cls(TableEncoder.from_tree(arrays, metadata["encoder"], text_folder), **fields)
