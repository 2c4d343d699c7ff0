"""A run's folder: `results.csv`, `seals.json`, and each test row's scores under `rows/`.

Every file is replaced whole, under a lock. So a kill leaves no half-written result, and shards can share a folder.
Format 2 appends the columns `DIAGNOSTICS` to format 1, whose folds are read with those cells empty.
"""

import csv
import io
import json
import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from filelock import BaseFileLock, FileLock

from tfmjax.atomic import replacing
from tfmjax.benchmark.metrics import DIAGNOSTICS, METRICS
from tfmjax.benchmark.seal import Terms, require_same, seal_of

FORMAT_VERSION = 2
KEY = ["table", "model", "fold"]
SECONDS = ("fit_seconds", "predict_seconds", "fit_cpu_seconds", "predict_cpu_seconds")
NUMBERS = [*METRICS, *SECONDS]
_FORMAT_1_COLUMNS = [*KEY, *NUMBERS, "train_rows", "test_rows", "pit_counts", "seal", "table_hash", "error"]
COLUMNS = [*_FORMAT_1_COLUMNS, *DIAGNOSTICS]
# A spreadsheet would run a table name that starts with one of these. The last is the escape itself.
_FORMULA_STARTS = tuple("=+-@\t'")


def succeeded(results: pd.DataFrame) -> pd.Series:
    """Which rows have no error and are finite throughout."""
    return (results["error"] == "") & np.isfinite(results[NUMBERS]).all(axis=1)


class Workdir:
    def __init__(self, path: str | os.PathLike[str]) -> None:
        self.path = Path(path).expanduser()
        self.results_file = self.path / "results.csv"
        self.seals_file = self.path / "seals.json"

    def seals(self) -> dict[str, Any]:
        """`models` maps each name to its sealed terms, and `tables` each name to the hash of its data."""
        if not self.seals_file.exists():
            if self.results_file.exists():
                raise ValueError(f"{self.results_file} has no seals.json beside it, so its origin is unknown.")
            return {"format_version": FORMAT_VERSION, "models": {}, "tables": {}}
        try:
            seals = json.loads(self.seals_file.read_bytes())
            version = seals["format_version"]
        except (ValueError, KeyError, TypeError) as error:
            raise ValueError(f"{self.seals_file} is damaged: {error!r}") from error
        if version not in (1, FORMAT_VERSION):
            raise ValueError(f"{self.path} has format version {version}; this version reads 1 to {FORMAT_VERSION}.")
        return seals | {"format_version": FORMAT_VERSION}

    def results(self) -> pd.DataFrame:
        """One row for each table, model and fold. Whatever is not a number where one belongs becomes NaN."""
        results = pd.read_csv(io.StringIO(_line(COLUMNS) + "".join(self._lines())), dtype=str, na_filter=False)
        numbers = [*NUMBERS, *DIAGNOSTICS, "train_rows", "test_rows"]
        results[numbers] = results[numbers].apply(pd.to_numeric, errors="coerce").astype(float)
        return results.astype({"fold": int}).assign(table=results["table"].str.removeprefix("'"))

    def row_scores(self, table: str, model: str) -> dict[int, np.ndarray]:
        """By fold, the CRPS and CRLS of each test row."""
        if not self._rows_file(table, model).exists():
            return {}
        with np.load(self._rows_file(table, model)) as folds:
            return {int(fold): scores for fold, scores in folds.items()}

    def register(self, models: Mapping[str, Terms], tables: Mapping[str, str]) -> None:
        """Seal the models and tables of a run. A name is bound to its seal from its first finished fold on."""
        with self._locked():
            seals, results = self.seals(), self.results()
            finished = results[succeeded(results)]
            for name in models.keys() & seals["models"].keys() & set(finished["model"]):
                complaint = (
                    f"{self.path} holds results of {name} under another seal. "
                    "Use another workdir, or another name (NAME=KIND). The difference, old -> new:"
                )
                require_same(seals["models"][name], models[name], complaint)
            bound = tables.keys() & seals["tables"].keys() & set(finished["table"])
            complaint = f"{self.path} holds results for other data, or another target. Table hashes, old -> new:"
            old, new = ({name: side[name] for name in bound} for side in (seals["tables"], tables))
            require_same(old, new, complaint)
            seals["models"] |= models
            seals["tables"] |= tables
            with replacing(self.seals_file) as file:
                file.write_bytes((json.dumps(seals, indent=1, sort_keys=True) + "\n").encode())

    def record(self, row: Mapping[str, Any], row_scores: np.ndarray | None = None) -> None:
        """Add one fold's result, in place of any earlier one."""
        table, model = row["table"], row["model"]
        cells = {**row, "table": f"'{table}" if table.startswith(_FORMULA_STARTS) else table}
        key = _line([cells[name] for name in KEY]).rstrip("\n") + ","
        with self._locked():
            seals = self.seals()
            if (row["seal"], row["table_hash"]) != (seal_of(seals["models"][model]), seals["tables"][table]):
                raise ValueError(f"Another run has since sealed {model} or {table} differently in {self.path}.")
            if row_scores is not None:
                folds = self.row_scores(table, model) | {row["fold"]: row_scores}
                with replacing(self._rows_file(table, model)) as file:
                    np.savez_compressed(file, **{str(fold): folds[fold] for fold in sorted(folds)})  # type: ignore[arg-type]
            lines = [line for line in self._lines() if not line.startswith(key)]
            lines.append(_line([cells.get(name, "") for name in COLUMNS]))
            with replacing(self.results_file) as file:
                file.write_bytes("".join([_line(COLUMNS), *sorted(lines)]).encode())

    def _lines(self) -> list[str]:
        """The results as text, which is far quicker to carry over than to parse."""
        if not self.results_file.exists():
            return []
        header, *lines = self.results_file.read_text(encoding="utf-8").split("\n")
        columns = header.split(",")
        if columns not in (COLUMNS, _FORMAT_1_COLUMNS):
            raise ValueError(f"{self.results_file} does not have the columns that evaluate writes.")
        return [line + "," * (len(COLUMNS) - len(columns)) + "\n" for line in lines if line]

    def _rows_file(self, table: str, model: str) -> Path:
        return self.path / "rows" / model / f"{table}.npz"

    def _locked(self) -> BaseFileLock:
        return FileLock(self.path / ".lock")


def _line(cells: Sequence[Any]) -> str:
    text = io.StringIO()
    csv.writer(text, lineterminator="\n").writerow(
        f"{cell:.10g}" if isinstance(cell, float) else cell for cell in cells
    )
    return text.getvalue()
