"""Take a candidate and an incumbent through 1, 4, 12 and 16 tables, and stop where a table gets worse.

    tfmjax ladder --tables=DIR --workdir=OUT --candidate=tfmjax:checkpoint=out/run --incumbent=tfmjax

The exit status is 0 only if the candidate passes every rung.
"""

import dataclasses
from collections.abc import Sequence

from tfmjax.benchmark.comparisons import clipped_mean
from tfmjax.benchmark.ladder import run_ladder
from tfmjax.benchmark.protocol import Protocol
from tfmjax.benchmark.results import Workdir
from tfmjax.benchmark.sources import LADDER, find_sources
from tfmjax.cli import flags, scoring


@dataclasses.dataclass(frozen=True)
class Match:
    """The two models, each written as [NAME=]KIND[:SETTING=VALUE...].

    Attributes:
        candidate: The model on trial, such as tfmjax:checkpoint=out/run.
        incumbent: The model that it must not be worse than.
    """

    candidate: str
    incumbent: str = "tfmjax"


def main(argv: Sequence[str]) -> int:
    values = scoring.parse(argv, Match, __doc__)
    run, match = flags.read(values, scoring.Run), flags.read(values, Match)
    candidate, incumbent = scoring.read_contenders(values, [match.candidate, match.incumbent])
    sources = find_sources(run.tables, run.target, run.only_tables)
    if not run.only_tables:
        by_name = {source.name: source for source in sources}
        sources = [by_name[name] for name in LADDER] if by_name.keys() >= set(LADDER) else sources[: len(LADDER)]
    print(f"{candidate.name} over {incumbent.name}, on {', '.join(source.name for source in sources)}")

    protocol, workdir, shown = flags.read(values, Protocol), Workdir(run.workdir), 0
    for rung in run_ladder(sources, candidate, incumbent, workdir, protocol, only_folds=run.only_folds, progress=True):
        ratios = rung.tests.groupby("score", sort=False)["ratio"].agg(clipped_mean)
        print(f"\nRung of {rung.tables}:", ", ".join(f"{score} ratio {value:.3f}" for score, value in ratios.items()))
        print(rung.tests[shown:].to_string(index=False, float_format="{:.3f}".format), flush=True)
        shown = len(rung.tests)
        if not rung.passed:
            worse = ", ".join(rung.tests.loc[rung.tests["worse"], "table"].unique())
            print(f"\n{candidate.name} fails at the rung of {rung.tables}: it is worse on {worse}.")
            return 1
    print(f"\n{candidate.name} passes.")
    return 0
