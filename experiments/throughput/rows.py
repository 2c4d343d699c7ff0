"""The benchmark's rows: each piece of work, and its peers."""

import dataclasses
from collections.abc import Iterator
from pathlib import Path

from experiments.throughput.report import Row
from experiments.throughput.runner import Case
from tfmjax.ranges import Range, check_ranges

_FOLDS = ((2400, 8), (2400, 20), (2400, 100), (300, 8), (10_000, 8))
_QUERIES = 600
_BATCHES = ((256, 96, 12, 4), (1024, 128, 32, 2))  # Rows, queries, columns and tables.
# Most peers keep several temporaries the size of the quantiles, which at a million rows is 4 GB.
_MOST_ROWS_WITH_TEMPORARIES = 250_000
_MODELS = {
    "bare": ("tfmjax, recipe=False", ()),
    "recipe": ("tfmjax", ()),
    "student": ("tfmjax, distilled", ()),
    "tabicl": ("tabicl, one member", ("tabicl",)),
    "tabicl_cached": ("tabicl, one member, with its cache", ("tabicl",)),
    "forest": ("random forest, 200 trees", ()),
    "quantile_forest": ("quantile forest, 200 trees", ("quantile_forest",)),
    "catboost": ("CatBoost, 99 quantiles", ("catboost",)),
    "conformal": ("conformal CatBoost, one thread", ("catboost",)),
}


@dataclasses.dataclass(frozen=True)
class Inputs:
    """What the cases work on.

    Attributes:
        checkpoint: A saved model or a pretraining workdir. By default, the weights in the package.
        size: The named size of the model whose pretraining is timed.
        tables: A folder of tables, for the evaluation's row.
        fraction: Time only this share of CatBoost's iterations and of a forecast's 100,000 rows, and scale up.
    """

    checkpoint: Path | None = None
    size: str = "base"
    tables: Path | None = None
    fraction: float = 1.0

    def __post_init__(self) -> None:
        check_ranges(self, fraction=Range(0, 1, above=True))
        for name, path in vars(self).items():
            if isinstance(path, Path) and not path.is_dir():
                raise ValueError(f"--{name} must be a folder, and {path} is not one.")

    def model(self, function: str, name: str, *arguments: int, partial: bool = False) -> Case:
        label, needs = _MODELS[name]
        rest = _text(self.checkpoint) if name in ("bare", "recipe", "student") else None, *[self.fraction] * partial
        return Case(label, f"{__package__}.models:{function}", (name, *arguments, *rest), needs)


def all_rows(inputs: Inputs) -> list[Row]:
    return [*_models(inputs), *_scores(), *_commands(inputs), *_sizes(inputs), *_accelerator(inputs)]


def _models(inputs: Inputs) -> Iterator[Row]:
    for ours, names in (("bare", ("tabicl", "forest")), ("recipe", ("catboost",))):
        for rows, columns in _FOLDS:
            cases = (inputs.model("fold", n, rows, columns, _QUERIES, partial=n == "catboost") for n in (ours, *names))
            work = f"Fit {rows:,} x {columns}, predict {_QUERIES}"
            yield Row(f"{ours}/{rows}x{columns}", work, next(cases), tuple(cases))
    for section, fitted in (
        ("predict", ("recipe", "tabicl_cached", "quantile_forest")),
        ("distilled", ("student", "quantile_forest")),
    ):
        for queries in (1, 100_000):
            cases = (
                inputs.model("forecast", name, 2400, 8, queries, partial=queries > 1 and name != "student")
                for name in fitted
            )
            work = f"Predict {queries:,} from a fit on 2,400 x 8"
            yield Row(f"{section}/{queries}", work, next(cases), tuple(cases))
    yield Row("load", "Load a fit on 2,400 x 8, predict 1", inputs.model("load", "recipe", 2400, 8))


def _score(library: str, work: str, rows: int, *needs: str) -> Case:
    heavy = rows > _MOST_ROWS_WITH_TEMPORARIES and needs and "numba" not in needs
    skipped = "its temporaries would not fit in memory" if heavy else ""
    return Case(library, f"{__package__}.score_case:measure", (library, work, rows), needs, skipped)


def _scores() -> Iterator[Row]:
    """CRPS and CRLS differ only in their weights, so a peer's time for one stands for both."""
    for rows in (600, 100_000, 1_000_000):
        for work in ("crps", "crls", "crps+gradient", "crls+gradient"):
            gradient = work.endswith("gradient")
            peers = [_score("torch", "crls+gradient" if gradient else "crls", rows, "torch")]
            if not gradient:
                peers += [
                    _score(f"scoringrules/{b}", "crps", rows, "scoringrules", b) for b in ("numba", "numpy", "jax")
                ]
            title = f"{work[:4].upper()}{' with gradient' * gradient}, {rows:,} rows"
            yield Row(
                f"scores/{rows}/{work}", title, _score("tfmjax", work, rows), (*peers, _score("copy", "copy", rows))
            )


def _commands(inputs: Inputs) -> Iterator[Row]:
    checkpoint, tables = _text(inputs.checkpoint), _text(inputs.tables)
    for batch in _BATCHES:
        ours = Case(f"tfmjax, {inputs.size}", f"{__package__}.pretraining:steps", (inputs.size, *batch))
        peer = Case("tabicl, without a prior", f"{__package__}.pretraining_peer:steps", batch, ("tabicl",))
        work = "Pretrain, prior included: {3} tables of {0} + {1} rows x {2} a step".format(*batch)
        yield Row(f"pretrain/{batch[0]}", work, ours, (peer,))

    ours = Case("tfmjax predict", f"{__package__}.commands:predict", (500, 8, checkpoint))
    peer = Case("import jax", f"{__package__}.commands:import_jax")
    yield Row("startup", "A new process, on a CSV of 500 x 8", ours, (peer,))

    skipped = "" if tables else "no --tables was given"
    ours = Case("tfmjax evaluate", f"{__package__}.commands:evaluate", (tables, checkpoint), skipped=skipped)
    yield Row("evaluate", "Evaluate a folder of tables", ours)


def _sizes(inputs: Inputs) -> Iterator[Row]:
    for rows, columns in ((100_000, 20), (1_000_000, 20), (2400, 2000)):
        ours, peer = (inputs.model("scored_fold", name, rows, columns, 2000) for name in ("recipe", "conformal"))
        yield Row(
            f"size/{rows}x{columns}",
            f"Fit {rows:,} x {columns:,}, predict 2,000",
            ours,
            (peer,) if rows == 100_000 else (),
        )


def _accelerator(inputs: Inputs) -> Iterator[Row]:
    """These share one process and any compilation cache, to spare the device's time. So only the first is cold."""

    def shared(case: Case) -> Case:
        return dataclasses.replace(case, own_process=False)

    for name in ("bare", "recipe"):
        ours = shared(inputs.model("fold", name, 2400, 8, _QUERIES))
        yield Row(f"accelerator/{name}", f"Fit 2,400 x 8, predict {_QUERIES}", ours)
    ours, copy = shared(_score("tfmjax", "crls+gradient", 200_000)), shared(_score("copy", "copy", 200_000))
    yield Row("accelerator/scores", "CRLS with gradient, 200,000 rows", ours, (copy,))


def _text(path: Path | None) -> str | None:
    return None if path is None else str(path.resolve())
