"""Labels as codes, and which spellings are one label."""

import dataclasses
from typing import ClassVar

import numpy as np
import pandas as pd

from tfmjax.tables.cells import as_text, distinct, folded, matches, replace

# How sure the target must make us that "a" and "A" are different levels.
_CASE_P_VALUE = 0.001


def _read_levels(column: pd.Series) -> tuple[np.ndarray, pd.Series]:
    """`distinct` for level names. A gap turns a column of integers into floats, so 3.0 must be the level 3."""
    codes, cells = distinct(as_text(column))
    if not (plain := ~matches(cells, r"[^\x00-\x7f]")).all():
        cells = cells.where(plain, cells[~plain].str.normalize("NFC"))
    return codes, replace(cells, r"^(-?\d+)\.0$", r"\1")


@dataclasses.dataclass
class Categories:
    """Codes from 0, with NaN for a gap and -1 for a level that training did not hold.

    Letter case counts only if two of the levels differ in nothing else.
    """

    kind: ClassVar[str] = "categories"
    name: str
    levels: list[str]

    @classmethod
    def fit(cls, column: pd.Series, y: np.ndarray | None = None) -> "Categories":
        codes, cells = _read_levels(column)
        levels = cells.dropna().drop_duplicates()
        keys = folded(levels)
        if not keys.is_unique and not _case_matters(cells.take(codes).reset_index(drop=True), y):
            levels = keys.drop_duplicates()
        return cls(str(column.name), sorted(levels.tolist()))

    def with_levels_of(self, column: pd.Series) -> "Categories":
        return Categories(self.name, self.levels + Categories.fit(column[self(column)[:, 0] == -1]).levels)

    @property
    def categorical(self) -> list[bool]:
        return [True]

    def __call__(self, column: pd.Series) -> np.ndarray:
        codes, cells = _read_levels(column)
        levels = pd.Series(self.levels, dtype=cells.dtype)
        if (keys := folded(levels)).is_unique:
            levels, cells = keys, folded(cells)
        return np.where(cells.isna(), np.nan, pd.Index(levels).get_indexer(cells))[codes, None]


def _case_matters(cells: pd.Series, y: np.ndarray | None) -> bool:
    """Whether spellings that differ only in case are codes: by their look, or by an F-test on the target's ranks."""
    from scipy import stats

    spellings = cells.dropna().drop_duplicates()
    if not folded(spellings[matches(spellings, r"^\S*\p{Ll}\S*\p{Lu}\S*$")]).is_unique:
        return True
    if y is None:
        return False
    keys = folded(cells)
    shared = keys.isin(folded(spellings)[folded(spellings).duplicated()]).to_numpy(bool)
    ranks, groupings = pd.Series(y).rank()[shared], (keys[shared], cells[shared])
    merged, apart = (np.square(ranks - ranks.groupby(groups).transform("mean")).sum() for groups in groupings)
    extra, left = groupings[1].nunique() - groupings[0].nunique(), len(ranks) - groupings[1].nunique()
    return left > 0 and (merged - apart) * left > stats.f.isf(_CASE_P_VALUE, extra, left) * extra * apart
