"""Counts the folds on which a sentence encoder is kept, and those on which it lowers CRPS on the test rows.

    python -m experiments.text_model --tables=FOLDER,FOLDER

Folds follow the evaluation's protocol, with the bare model. Tables with nothing to embed are passed over.
"""

import dataclasses
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np
import pandas as pd
from absl.flags import FlagValues

from tfmjax import TFMRegressor, crps_scorer
from tfmjax.benchmark.protocol import Protocol
from tfmjax.cli import command, flags
from tfmjax.tables import read_table, table_files
from tfmjax.tables.encoder import FEW_LEVELS


@dataclasses.dataclass(frozen=True)
class Study:
    """What to compare.

    Attributes:
        tables: Folders of tables whose target column is `target`.
        text_model: The sentence encoder.
        checkpoint: The weights. By default, those in the package.
    """

    tables: tuple[Path, ...]
    text_model: str = "Xenova/all-MiniLM-L6-v2"
    checkpoint: Path | None = None


def folds(study: Study, frame: pd.DataFrame) -> Iterator[tuple[bool, float]]:
    """For each fold with something to embed: whether the text model was kept, and test CRPS with it over without."""
    x, y, protocol = frame.drop(columns="target"), frame["target"].to_numpy(), Protocol()
    for fold in protocol.select():
        train, test = protocol.split(len(y), fold)
        model = TFMRegressor(checkpoint=study.checkpoint, recipe=False, text_model=study.text_model)
        verdict = model.fit(x.iloc[train], y[train]).fit_report_["text_model"]
        if verdict["kept"]:
            with_model = crps_scorer(model, x.iloc[test], y[test])
            model.set_params(text_model=None).fit(x.iloc[train], y[train])
            yield True, with_model / crps_scorer(model, x.iloc[test], y[test])
        elif "crps_with" in verdict:
            yield False, 1.0


def main(argv: Sequence[str]) -> None:
    values = FlagValues()
    flags.define(values, Study)
    flags.parse(values, argv, usage=__doc__)
    study = flags.read(values, Study)
    print("| Table | Folds | Kept | Helped on test rows | CRPS ratio |\n|---|---|---|---|---|")
    for folder in study.tables:
        for name, path in table_files(folder).items():
            frame = read_table(path)
            if not (frame.select_dtypes(exclude="number").nunique() > FEW_LEVELS).any():
                continue
            if results := list(folds(study, frame)):
                kept, ratios = np.array(results).T
                ratio = np.exp(np.log(ratios).mean())
                print(f"| {name} | {len(kept)} | {kept.sum():.0f} | {(ratios < 1).sum()} | {ratio:.3f} |", flush=True)


if __name__ == "__main__":
    command.run(main)
