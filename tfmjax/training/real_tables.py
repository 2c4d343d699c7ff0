"""Training tasks cut from a folder of real tables."""

import dataclasses
import hashlib
import os
from collections.abc import Collection
from pathlib import Path

import numpy as np

from tfmjax.table import Shape, Table, pad
from tfmjax.tables import TableEncoder, read_table, require_columns, table_files
from tfmjax.tables.columns import read_numbers

FEWEST_ROWS = 8
_ATTEMPTS = 200


@dataclasses.dataclass(frozen=True)
class EncodedTable:
    """A table's features with its target as the last column, each numeric one centred and scaled.

    `source` numbers the file's column behind each feature: a date or a text column gives several.
    """

    values: np.ndarray
    categorical: np.ndarray
    source: np.ndarray
    other_targets: np.ndarray


def encode_table(path: Path, target: str = "target") -> EncodedTable:
    """Read one file, leaving out rows without a target."""
    frame = read_table(path)
    require_columns(frame, [target], str(path))
    y, _ = read_numbers(frame[target])
    known = np.isfinite(y)
    if known.sum() < FEWEST_ROWS or np.ptp(y[known]) == 0 or frame.shape[1] < 2:
        raise ValueError(
            f"{path} cannot be trained on: it needs a feature, and at least {FEWEST_ROWS} rows whose "
            f"{target!r} is a number, not all the same. Mend the file or move it out of the folder."
        )
    encoder = TableEncoder()
    values = np.column_stack([encoder.fit_transform(frame[known].drop(columns=target)), y[known]])
    categorical = np.append(encoder.categorical_, False)
    source = np.unique(np.append(encoder.sources_, target), return_inverse=True)[1]
    other_targets = []
    for index in np.flatnonzero(~categorical):
        present = values[np.isfinite(values[:, index]), index]
        distinct = np.unique(present)
        if len(distinct) > 1:
            # Middle values, so that one wild cell cannot round the others together in float32.
            centre = np.median(present)
            values[:, index] = (values[:, index] - centre) / np.median(np.abs(distinct - centre))
        alone = (source == source[index]).sum() == 1
        if (
            alone
            and index < len(source) - 1
            and len(distinct) > 3
            and len(present) >= max(len(values) / 2, FEWEST_ROWS)
        ):
            other_targets.append(index)
    return EncodedTable(values.clip(-1e9, 1e9).astype(np.float32), categorical, source, np.array(other_targets, int))


class RealTables:
    """Random regression tasks from the CSV, TSV and Parquet files in `folder`, all of which are held in memory.

    Args:
        folder: Where the tables are.
        target: The name of each table's own target. Half of the tasks predict another numeric column.
        exclude: Names of tables to leave out, such as those kept for validation.

    Attributes:
        names: The tables in use.
        fingerprint: A hash of their names and files, which a change to the encoding leaves as it is.
    """

    def __init__(self, folder: str | os.PathLike, target: str = "target", exclude: Collection[str] = ()) -> None:
        files = {name: path for name, path in table_files(folder).items() if name not in exclude}
        if not files:
            raise ValueError(f"Every table in {folder} is excluded, so none is left to train on.")
        self.names = list(files)
        self._tables = [encode_table(path, target) for path in files.values()]
        self._rows, self._columns = np.array([table.values.shape for table in self._tables]).T
        contents = [(name, hashlib.sha256(path.read_bytes()).hexdigest()) for name, path in files.items()]
        self.fingerprint = hashlib.sha256(repr((target, contents)).encode()).hexdigest()

    def batch(self, seed: int, step: int, shape: Shape, count: int) -> Table:
        """`count` tasks as NumPy arrays, which depend on the arguments alone. Threads may call this at once."""
        rng = np.random.default_rng([seed, step])
        filled = np.minimum(self._rows / shape.rows, 1) * np.minimum(3 * self._columns / shape.columns, 1) ** 0.5
        edges = np.cumsum(filled * np.minimum(self._rows, 10_000) ** 0.25)
        tasks = [self._task(rng, edges / edges[-1], shape) for _ in range(count)]
        return Table._make(np.stack(field) for field in zip(*tasks, strict=True))

    def _task(self, rng: np.random.Generator, edges: np.ndarray, shape: Shape) -> tuple[np.ndarray, ...]:
        for _ in range(_ATTEMPTS):
            if task := _cut(rng, self._tables[np.searchsorted(edges, rng.random())], shape):
                return task
        raise ValueError(f"In {_ATTEMPTS} random tasks of {shape}, the target or every feature was constant.")


def _cut(rng: np.random.Generator, table: EncodedTable, shape: Shape) -> tuple[np.ndarray, ...] | None:
    """The fields of one `Table`, or None if it has nothing to learn from."""
    target = len(table.source) - 1
    if len(table.other_targets) and rng.random() < 0.5:
        target = table.other_targets[rng.integers(len(table.other_targets))]
    columns = _choose_columns(rng, table, target, shape)
    context, queries = _choose_rows(rng, np.flatnonzero(~np.isnan(table.values[:, target])), shape)
    values = table.values[np.concatenate([context, queries])]
    x, y, used = values[:, columns], values[:, target].astype(np.float64), len(context)
    varied = np.fmax.reduce(x[:used]) > np.fmin.reduce(x[:used])
    if not varied.any() or y[:used].std() <= 0.01 * y.std() or np.ptp(y) == 0:
        return None

    y = (y - y.mean()) / y.std() * (-1 if rng.random() < 0.15 else 1)
    categorical = table.categorical[columns]
    for index in np.flatnonzero(categorical & varied):
        present = x[:, index] >= 0
        codes = x[present, index].astype(int)
        x[present, index] = rng.permutation(codes.max() + 1)[codes]
    return (
        pad(x[:used], (shape.rows, shape.columns)),
        pad(y[:used].astype(np.float32), (shape.rows,)),
        np.concatenate([categorical, np.zeros(shape.columns - len(columns), bool)]),
        pad(x[used:], (shape.queries, shape.columns)),
        pad(y[used:].astype(np.float32), (shape.queries,)),
    )


def _choose_columns(rng: np.random.Generator, table: EncodedTable, target: int, shape: Shape) -> np.ndarray:
    others = np.flatnonzero(table.source != table.source[target])
    share = 1 if rng.random() < 0.6 else rng.uniform(0.4, 1)
    # The many features of one text column must not crowd out the others.
    priority = rng.random(len(others)) * np.bincount(table.source)[table.source[others]]
    return others[np.argsort(priority)[: min(shape.columns, max(1, round(share * len(others))))]]


def _choose_rows(rng: np.random.Generator, rows: np.ndarray, shape: Shape) -> tuple[np.ndarray, np.ndarray]:
    """Disjoint context and query rows. A table too short for the shape repeats its queries."""
    held_out = min(shape.queries, max(len(rows) // 4, len(rows) - shape.rows))
    share = rng.uniform(0.05, 0.4) if shape.rows <= 128 and rng.random() < 0.15 else min(rng.uniform(0.4, 1.1), 1)
    used = min(max(2, round(share * shape.rows)), len(rows) - held_out)
    chosen = rng.choice(rows, used + held_out, replace=False)
    return chosen[:used], np.resize(chosen[used:], shape.queries)
