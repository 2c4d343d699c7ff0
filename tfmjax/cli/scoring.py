"""The flags that the evaluate and ladder commands share."""

import dataclasses
import sys
from collections.abc import Sequence
from pathlib import Path

from absl.flags import FlagValues

from tfmjax.benchmark.contenders import OURS, Contender, contender
from tfmjax.benchmark.protocol import Protocol
from tfmjax.cli import flags
from tfmjax.fit import TableSettings
from tfmjax.recipe import RecipeSettings

# TFMRegressor's own parameters are generated from these.
ESTIMATOR_SETTINGS = (TableSettings, RecipeSettings)


@dataclasses.dataclass(frozen=True)
class Run:
    """What to score, and where.

    Attributes:
        tables: A folder of CSV or Parquet tables, or "scoringbench" for the published suite.
        workdir: The folder for results. Folds that it already holds are not run again.
        target: The column to forecast.
        only_tables: Run only these tables. "ladder" stands for the ladder's sixteen.
        only_folds: Run only these folds, counted from 0.
    """

    tables: str
    workdir: Path
    target: str = "target"
    only_tables: tuple[str, ...] = ()
    only_folds: tuple[int, ...] = ()


def parse(argv: Sequence[str], own_settings: type, usage: str | None) -> FlagValues:
    values = FlagValues()
    for settings in (Run, own_settings, Protocol, *ESTIMATOR_SETTINGS):
        flags.define(values, settings)
    # The run has its own bar, which one for each fit would break up.
    values.set_default("progress", False)
    if extra := flags.parse(values, argv, usage=usage):
        raise ValueError(f"Unexpected argument {extra[0]!r}. Separate the entries of a list with commas.")
    return values


def read_contenders(values: FlagValues, specifications: Sequence[str]) -> list[Contender]:
    """The models, with the estimator's flags applied to those of kind tfmjax."""
    ours = {name: value for kind in ESTIMATOR_SETTINGS for name, value in vars(flags.read(values, kind)).items()}
    contenders = [contender(specification, ours) for specification in specifications]
    given = [name for name in ours if values[name].present]
    if given and all(model.identity["kind"] != OURS for model in contenders):
        print(f"Ignoring --{given[0]}, which is tfmjax's. Set a rival's as in forest:trees=500.", file=sys.stderr)
    return contenders
