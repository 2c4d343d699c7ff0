"""The audit's folder. Each fold of each model has its own files, written whole, so shards can share it."""

import dataclasses
import json
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

from tfmjax.atomic import replacing
from tfmjax.benchmark.seal import Terms, require_same

FORMAT_VERSION = 1


@dataclasses.dataclass(frozen=True)
class Entry:
    """One model on one fold: its forecasts, which are large, and its scores, which are all that a report needs."""

    workdir: Path
    model: str
    table: str
    table_hash: str
    fold: int

    @property
    def scores_file(self) -> Path:
        return self.workdir / "scores" / self.model / f"{self.table}.{self.fold}.json"

    @property
    def forecasts_file(self) -> Path:
        return self.workdir / "forecasts" / self.model / f"{self.table}.{self.fold}.npz"

    def complete(
        self,
        terms: Terms,
        forecast: Callable[[], list[np.ndarray]],
        score: Callable[[list[np.ndarray]], list[dict[str, Any]]],
    ) -> None:
        """Does whichever of the two steps is still to do. `terms` is all that decides the forecasts but the data."""
        if self.scores_file.exists():
            self.read_scores(terms)
            return
        if self.forecasts_file.exists():
            with np.load(self.forecasts_file) as archive:
                self._check(self.forecasts_file, json.loads(archive["seal"].item()), terms)
                arrays = [archive[f"arr_{index}"] for index in range(len(archive) - 1)]
        else:
            arrays = forecast()
            self.forecasts_file.parent.mkdir(parents=True, exist_ok=True)
            with replacing(self.forecasts_file) as scratch:
                np.savez(scratch, *arrays, seal=json.dumps(self._seal(terms)))
        text = json.dumps({"seal": self._seal(terms), "records": score(arrays)}, allow_nan=False)
        self.scores_file.parent.mkdir(parents=True, exist_ok=True)
        with replacing(self.scores_file) as scratch:
            scratch.write_text(text, encoding="utf-8")

    def read_scores(self, terms: Terms | None = None) -> tuple[Terms, list[dict[str, Any]]]:
        """The terms that made the scores, which must be `terms` if that is given, and their records."""
        stored = json.loads(self.scores_file.read_bytes())
        self._check(self.scores_file, stored["seal"], terms or stored["seal"]["terms"])
        return stored["seal"]["terms"], stored["records"]

    def _seal(self, terms: Terms) -> Terms:
        return {"format_version": FORMAT_VERSION, "table_hash": self.table_hash, "terms": terms}

    def _check(self, path: Path, seal: Terms, terms: Terms) -> None:
        complaint = f"{path} comes from other settings, weights or data. Use another workdir. The difference:"
        require_same(seal, self._seal(terms), complaint)
