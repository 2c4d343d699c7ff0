"""The benchmark's rows: each piece of work, its peers and its targets."""

import dataclasses
from collections.abc import Iterator
from pathlib import Path

from experiments.throughput.report import Row, Target, speed_up, within
from experiments.throughput.runner import Case

_FOLDS = ((2400, 8), (2400, 20), (2400, 100), (300, 8), (10_000, 8))
_QUERIES = 600
_BATCH = (256, 96, 8, 4)  # One of the prototype's own: rows, queries, columns and tables.
# Most peers keep several temporaries the size of the quantiles, which at a million rows is 4 GB.
_MOST_ROWS_WITH_TEMPORARIES = 250_000
_MODELS = {
    "bare": ("tfmjax, recipe=False", ()),
    "recipe": ("tfmjax", ()),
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
        size: The named size of the model whose pretraining is timed. The prototype is as wide as small.
        prototype: The folder of the prototype's train.py, the peer for pretraining.
        tables: A folder of tables, for the evaluation's row.
        fraction: Time only this share of CatBoost's iterations and of a forecast's 100,000 rows, and scale up.
    """

    checkpoint: Path | None = None
    size: str = "small"
    prototype: Path | None = None
    tables: Path | None = None
    fraction: float = 1.0

    def __post_init__(self) -> None:
        if not 0 < self.fraction <= 1:
            raise ValueError(f"--fraction must be above 0 and at most 1, not {self.fraction}.")
        for name, path in vars(self).items():
            if isinstance(path, Path) and not path.is_dir():
                raise ValueError(f"--{name} must be a folder, and {path} is not one.")

    def model(self, function: str, name: str, *arguments: int, partial: bool = False) -> Case:
        label, needs = _MODELS[name]
        rest = _text(self.checkpoint) if name in ("bare", "recipe") else None, *[self.fraction] * partial
        return Case(label, f"{__package__}.models:{function}", (name, *arguments, *rest), needs)


def all_rows(inputs: Inputs) -> list[Row]:
    return [*_models(inputs), *_scores(), *_commands(inputs), *_sizes(inputs), *_accelerator(inputs)]


def _models(inputs: Inputs) -> Iterator[Row]:
    for ours, factor, names in (("bare", 2, ("tabicl", "forest")), ("recipe", 5, ("catboost",))):
        for rows, columns in _FOLDS:
            cases = (inputs.model("fold", n, rows, columns, _QUERIES, partial=n == "catboost") for n in (ours, *names))
            work = f"Fit {rows:,} x {columns}, predict {_QUERIES}"
            yield Row(f"{ours}/{rows}x{columns}", work, next(cases), (speed_up(factor, *cases),))
    for queries in (1, 100_000):
        fitted = ("bare", "tabicl_cached", "quantile_forest")
        cases = (inputs.model("forecast", name, 2400, 8, queries, partial=queries > 1) for name in fitted)
        work = f"Predict {queries:,} from a fit on 2,400 x 8"
        yield Row(f"predict/{queries}", work, next(cases), (speed_up(2, *cases),))


def _score(library: str, work: str, rows: int, *needs: str) -> Case:
    heavy = rows > _MOST_ROWS_WITH_TEMPORARIES and needs and "numba" not in needs
    skipped = "its temporaries would not fit in memory" if heavy else ""
    return Case(library, f"{__package__}.score_case:measure", (library, work, rows), needs, skipped)


def _bandwidth(share: float, copy: Case, *, gradient: bool) -> Target:
    """A value reads the quantiles. A gradient, like the copy, also writes as many bytes."""
    text, traffic = f"{share:.0%} of the copy's bandwidth", 1 if gradient else 0.5
    return Target(text, lambda ours, peers: traffic * peers[0].best / ours.best, "{:.0%}", share, peers=(copy,))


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
            targets = speed_up(2, *peers), _bandwidth(0.7, _score("copy", "copy", rows), gradient=gradient)
            title = f"{work[:4].upper()}{' with gradient' * gradient}, {rows:,} rows"
            yield Row(f"scores/{rows}/{work}", title, _score("tfmjax", work, rows), targets)


def _commands(inputs: Inputs) -> Iterator[Row]:
    checkpoint, folder, tables = map(_text, (inputs.checkpoint, inputs.prototype, inputs.tables))
    ours = Case(f"tfmjax, {inputs.size}", f"{__package__}.pretraining:ours", (inputs.size, *_BATCH))
    skipped = "" if folder else "no --prototype was given"
    peer = Case("prototype", f"{__package__}.pretraining:prototype", (folder, *_BATCH), skipped=skipped)
    work = "Pretrain, prior included: {3} tables of {0} + {1} rows x {2} a step".format(*_BATCH)
    yield Row("pretrain", work, ours, (speed_up(2, peer),))

    ours = Case("tfmjax predict --norecipe", f"{__package__}.commands:predict", (500, 8, checkpoint))
    peer = Case("import jax", f"{__package__}.commands:import_jax")
    warm = Target("2 s beyond the import", lambda ours, peers: ours.best - peers[0].best, "{:.2f} s", 2, True, (peer,))
    cold = Target("15 s cold", lambda ours, _: ours.cold, "{:.1f} s", 15, at_most=True)
    yield Row("startup", "A new process, on a CSV of 500 x 8", ours, (warm, cold))

    skipped = "" if tables else "no --tables was given"
    ours = Case("tfmjax evaluate", f"{__package__}.commands:evaluate", (tables, checkpoint), skipped=skipped)
    share = Target("10% on compiling", lambda ours, _: (ours.compiling or 0) / ours.cold, "{:.1%}", 0.1, at_most=True)
    yield Row("evaluate", "Evaluate a folder of tables", ours, (share,))


def _sizes(inputs: Inputs) -> Iterator[Row]:
    memory = Target("4 GB", lambda ours, _: ours.host_bytes / 1e9, "{:.2f} GB", 4, at_most=True)
    for rows, columns in ((100_000, 20), (1_000_000, 20), (2400, 2000)):
        ours, peer = (inputs.model("scored_fold", name, rows, columns, 2000) for name in ("recipe", "conformal"))
        crps = Target("The peer's CRPS", lambda o, p: (o.crps or 0) / (p[0].crps or 1), "{:.3f}x", 1, True, (peer,))
        targets = (within(120), memory, crps) if rows == 100_000 else ()
        yield Row(f"size/{rows}x{columns}", f"Fit {rows:,} x {columns:,}, predict 2,000", ours, targets)


def _accelerator(inputs: Inputs) -> Iterator[Row]:
    """These share one process and any compilation cache, to spare the device's time. So only the first is cold."""

    def shared(case: Case) -> Case:
        return dataclasses.replace(case, own_process=False)

    for name, seconds in (("bare", 0.05), ("recipe", 2)):
        ours = shared(inputs.model("fold", name, 2400, 8, _QUERIES))
        yield Row(f"accelerator/{name}", f"Fit 2,400 x 8, predict {_QUERIES}", ours, (within(seconds),))
    ours, copy = shared(_score("tfmjax", "crls+gradient", 200_000)), shared(_score("copy", "copy", 200_000))
    yield Row("accelerator/scores", "CRLS with gradient, 200,000 rows", ours, (_bandwidth(0.8, copy, gradient=True),))


def _text(path: Path | None) -> str | None:
    return None if path is None else str(path.resolve())
