"""Where the tables come from: a folder of files, or ScoringBench's suite on OpenML."""

import dataclasses
import functools
import gzip
import hashlib
import zlib
from collections.abc import Callable, Collection, Sequence
from pathlib import Path

import numpy as np
import pandas as pd
from scipy import sparse

from tfmjax.benchmark.protocol import Protocol
from tfmjax.tables import read_table, require_columns, table_files
from tfmjax.tables.columns import read_numbers
from tfmjax.tables.frames import as_groups, as_times

SUITE = "scoringbench"
SUITE_FILE = Path(__file__).with_name("scoringbench_tables.csv")
LADDER = (
    *("abalone", "concrete", "pol", "diamonds", "cpu_act", "LEV", "mv", "sulfur", "miami_housing"),
    *("garment_productivity", "puma8NH", "brazilian_houses", "avocado_sales", "house_prices_nominal", "space_ga"),
    "wine_quality",
)


@dataclasses.dataclass(frozen=True)
class Task:
    """The rows of a table that have a target. `structure` holds `groups` and `time`, where the protocol has them."""

    frame: pd.DataFrame
    y: np.ndarray
    structure: dict[str, np.ndarray]
    skipped: int = 0

    def take(self, rows: np.ndarray) -> "Task":
        structure = {role: values[rows] for role, values in self.structure.items()}
        return Task(self.frame.iloc[rows].reset_index(drop=True), self.y[rows], structure)


@dataclasses.dataclass(frozen=True)
class Source:
    """A table that has not been read yet. `read` gives its features and its target."""

    name: str
    fingerprint: str
    read: Callable[[], tuple[pd.DataFrame, pd.Series]]

    def load(self, protocol: Protocol) -> Task:
        frame, target = self.read()
        y, unread = read_numbers(target)
        if unread.any():
            raise ValueError(f"The target holds {unread.sum()} non-numbers, first {target[unread].iloc[0]!r}.")
        known = np.isfinite(y)
        frame = frame[known].reset_index(drop=True)
        structure = {}
        for role, name, read in (("groups", protocol.groups, as_groups), ("time", protocol.time, as_times)):
            if name is not None:
                require_columns(frame, [name], self.name)
                structure[role] = read(frame[name], len(frame))
        return Task(frame, y[known], structure, int(np.count_nonzero(~known)))


def find_sources(tables: str, target: str = "target", only: Sequence[str] = ()) -> list[Source]:
    """The tables in the folder `tables`, or in the suite if it is "scoringbench". `only` picks and orders them."""
    if tables == SUITE:
        ids = dict(pd.read_csv(SUITE_FILE).to_numpy())
        # OpenML never changes the data under an id, and scikit-learn checks each download against its checksum.
        return [
            Source(name, f"openml-{ids[name]}", functools.partial(_read_openml, ids[name])) for name in pick(ids, only)
        ]
    files = table_files(tables)
    return [
        Source(name, _fingerprint(files[name], target), functools.partial(_read_file, files[name], target))
        for name in pick(files, only)
    ]


def pick(available: Collection[str], only: Sequence[str], what: str = "table") -> list[str]:
    """The names in `only`, or all if it is empty. Among tables, "ladder" stands for the ladder's sixteen."""
    shorthand = what == "table" and "ladder" not in available
    names = [name for entry in only for name in (LADDER if shorthand and entry == "ladder" else [entry])]
    if unknown := [name for name in names if name not in available]:
        raise ValueError(f"No {what} is named {', '.join(unknown)}. There are: {', '.join(available)}.")
    return list(dict.fromkeys(names or available))


def _fingerprint(path: Path, target: str) -> str:
    """A hash of the target's name and the file's uncompressed bytes, which no version of a parser can change."""
    digest = hashlib.sha256(target.encode() + b"\0")
    try:
        with (gzip.open if path.suffix.lower() == ".gz" else open)(path, "rb") as file:
            while block := file.read(1 << 20):
                digest.update(block)
    except (OSError, EOFError, zlib.error):
        return "unreadable"  # Its folds will fail with the reader's own message, and the other tables will run.
    return digest.hexdigest()[:16]


def _read_file(path: Path, target: str) -> tuple[pd.DataFrame, pd.Series]:
    frame = read_table(path)
    require_columns(frame, [target], path.name)
    return frame.drop(columns=target), frame[target]


def _read_openml(data_id: int) -> tuple[pd.DataFrame, pd.Series]:
    from sklearn.datasets import fetch_openml

    fetched = fetch_openml(data_id=int(data_id), as_frame="auto")
    data = fetched.data.toarray() if sparse.issparse(fetched.data) else fetched.data
    frame = pd.DataFrame(data, columns=fetched.feature_names)
    if fetched.target is None:
        # ScoringBench's rule for a table that names no target.
        return frame.iloc[:, :-1], frame.iloc[:, -1]
    return frame, pd.Series(fetched.target)
