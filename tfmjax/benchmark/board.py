"""The board: results from one or more runs, admitted only if every model finished the same folds of the same data."""

import dataclasses
import itertools
from collections.abc import Sequence

import numpy as np
import pandas as pd

from tfmjax.benchmark.protocol import Protocol
from tfmjax.benchmark.results import KEY, NUMBERS, Workdir, succeeded
from tfmjax.benchmark.seal import Terms, require_same, seal_of
from tfmjax.benchmark.sources import pick


@dataclasses.dataclass(frozen=True)
class Board:
    """Exactly one finite row of `results` for each table, model and fold."""

    results: pd.DataFrame
    models: dict[str, Terms]
    tables: list[str]
    folds: list[int]
    protocol: Protocol
    left_out: list[str]

    def means(self, *metrics: str) -> pd.DataFrame:
        """The mean over folds of a metric, or of a sum of them, with shape [tables, models]."""
        return self._totals(self.results[list(metrics)].sum(axis=1, skipna=False)) / len(self.folds)

    def standard_errors(self, metric: str) -> pd.DataFrame:
        """The standard error of `means(metric)` from sampling the test rows, which count as independent."""
        return self._totals(self.results[f"{metric}_se"] ** 2) ** 0.5 / len(self.folds)

    def pooled(self, share: str) -> pd.Series:
        """By model, a share among all the test rows of all the tables."""
        rows = self.results["test_rows"]
        return self._totals(self.results[share] * rows).sum(skipna=False) / self._totals(rows).sum()

    def _totals(self, values: pd.Series) -> pd.DataFrame:
        """Sums over folds, as [tables, models]. A sum is NaN if a fold of format 1 lacks its value."""
        totals = values.groupby([self.results["table"], self.results["model"]]).sum(min_count=len(self.folds))
        return totals.unstack().loc[self.tables, list(self.models)]

    def pit_shares(self, model: str) -> np.ndarray:
        """The share of rows in each bin of the PIT histogram. Each table weighs the same."""
        texts = self.results.loc[self.results["model"] == model, "pit_counts"]
        counts = np.array([text.split() for text in texts], float)
        return (counts / counts.sum(axis=1, keepdims=True)).mean(axis=0)


def load_board(
    workdirs: Sequence[Workdir],
    *,
    models: Sequence[str] = (),
    only_tables: Sequence[str] = (),
    skip_tables: Sequence[str] = (),
    only_folds: Sequence[int] = (),
) -> Board:
    """Join runs. By default the board takes every model, table and fold that any of them set out to run.

    Raises:
        ValueError: if a fold failed, is missing or is not finite, or if seals, protocols or data disagree.
    """
    if not workdirs:
        raise ValueError("Name at least one workdir.")
    for workdir in workdirs:
        if not workdir.results_file.exists():
            raise ValueError(f"{workdir.path} holds no results.csv.")
    seals = [workdir.seals() for workdir in workdirs]
    all_models, all_tables = (sorted({name for run in seals for name in run[part]}) for part in ("models", "tables"))
    skipped = pick(all_tables, skip_tables) if skip_tables else []
    tables = [name for name in pick(all_tables, only_tables) if name not in skipped]
    if not tables:
        raise ValueError("No table is left to compare on.")
    terms = _agreed([run["models"] for run in seals], pick(all_models, models, "model"), "seal a model differently")
    hashes = _agreed([run["tables"] for run in seals], tables, "scored other data under one table's name")
    first = next(iter(terms))
    for name in terms:
        require_same(
            terms[first]["protocol"], terms[name]["protocol"], f"{first} and {name} ran under different protocols:"
        )
    protocol = Protocol(**terms[first]["protocol"])
    folds = protocol.select(only_folds)

    results = _joined(workdirs)
    results = results[results["table"].isin(tables) & results["model"].isin(terms) & results["fold"].isin(folds)]
    _require_complete(results, terms, hashes, folds)
    return Board(results, terms, tables, folds, protocol, [name for name in all_tables if name not in tables])


def _agreed(runs: Sequence[Terms], names: Sequence[str], complaint: str) -> Terms:
    agreed: Terms = {}
    for name, run in itertools.product(names, runs):
        if name in run:
            require_same({name: agreed.setdefault(name, run[name])}, {name: run[name]}, f"The runs {complaint}:")
    return agreed


def _joined(workdirs: Sequence[Workdir]) -> pd.DataFrame:
    """Where runs overlap, the first that succeeded counts."""
    runs = [workdir.results() for workdir in workdirs]
    for workdir, run in zip(workdirs, runs, strict=True):
        if (doubled := run.duplicated(KEY)).any():
            table, model, fold = run.loc[doubled, KEY].iloc[0]
            raise ValueError(f"{workdir.results_file} holds {model} on {table}, fold {fold}, more than once.")
    results = pd.concat(runs, ignore_index=True)
    return results.iloc[np.argsort(~succeeded(results).to_numpy(), kind="stable")].drop_duplicates(KEY)


def _require_complete(results: pd.DataFrame, terms: Terms, hashes: Terms, folds: Sequence[int]) -> None:
    rows = results.set_index(KEY).to_dict("index")
    seals = {model: seal_of(terms[model]) for model in terms}
    faults: dict[tuple[str, str, str], list[str]] = {}
    for model, table, fold in itertools.product(terms, hashes, folds):
        if fault := _fault(rows.get((table, model, fold)), seals[model], hashes[table]):
            faults.setdefault((model, table, fault), []).append(str(fold))
    if faults:
        lines = [
            f"  {model} on {table}, fold{'s' * (len(named) > 1)} {', '.join(named)}: {fault}"
            for (model, table, fault), named in faults.items()
        ]
        remedy = "Run them, or limit the board to the models, tables or folds that are complete."
        raise ValueError("\n".join(["The board is refused, because these folds have no sound result:", *lines, remedy]))


def _fault(row: dict | None, seal: str, table_hash: str) -> str | None:
    if row is None:
        return "missing"
    if row["error"]:
        return f"failed ({row['error']})"
    if broken := [name for name in NUMBERS if not np.isfinite(row[name])]:
        return f"not finite ({', '.join(broken)})"
    if (row["seal"], row["table_hash"]) != (seal, table_hash):
        return "made under another seal, or from other data"
    return None
