"""Score models on a folder of tables, and write WORKDIR/results.csv.

    tfmjax evaluate --tables=DIR --workdir=OUT --models=tfmjax,bare=tfmjax:recipe=false,forest

Run the same command again to resume, or to retry failed folds.
"""

import dataclasses
import sys
from collections.abc import Sequence

from tfmjax.benchmark.evaluate import Shard, evaluate
from tfmjax.benchmark.protocol import Protocol
from tfmjax.benchmark.results import Workdir
from tfmjax.benchmark.sources import find_sources
from tfmjax.cli import flags, scoring


@dataclasses.dataclass(frozen=True)
class Batch:
    """Which models this process runs, on which share of the folds.

    Attributes:
        models: Each is [NAME=]KIND[:SETTING=VALUE...]. KIND is tfmjax, forest, catboost, conformal, tuned, ngboost,
            tabicl, marginal, or an import path such as package.module:Class.
        shard: Run part i/n of the folds, with i from 0 to n - 1.
    """

    models: tuple[str, ...] = ("tfmjax",)
    shard: Shard = Shard()  # noqa: RUF009 (it is frozen)

    def __post_init__(self) -> None:
        if not self.models:
            raise ValueError("--models names no model.")


def main(argv: Sequence[str]) -> int:
    values = scoring.parse(argv, Batch, __doc__)
    run, batch = flags.read(values, scoring.Run), flags.read(values, Batch)
    workdir = Workdir(run.workdir)
    failures = evaluate(
        find_sources(run.tables, run.target, run.only_tables),
        scoring.read_contenders(values, batch.models),
        workdir,
        flags.read(values, Protocol),
        only_folds=run.only_folds,
        shard=batch.shard,
        progress=True,
    )
    print(f"Results are in {workdir.results_file}")
    if failures:
        print(f"Failed folds: {len(failures)}", *failures, sep="\n  ", file=sys.stderr)
    return 1 if failures else 0
