import importlib
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from tfmjax.benchmark.contenders import contender
from tfmjax.benchmark.evaluate import evaluate
from tfmjax.benchmark.protocol import Protocol
from tfmjax.benchmark.results import Workdir
from tfmjax.benchmark.sources import find_sources


@pytest.fixture
def fits(monkeypatch):
    """Makes `toy_models` importable, and gives the list of what its models were fitted on."""
    monkeypatch.syspath_prepend(Path(__file__).parent)
    fits = importlib.import_module("toy_models").fits
    fits.clear()
    return fits


@pytest.fixture
def folder(tmp_path):
    """Tables a, b and c, one in each format, and a manifest."""
    folder = tmp_path / "tables"
    folder.mkdir()
    rng = np.random.default_rng(0)
    for name in ("a.csv", "b.csv.gz", "c.parquet"):
        x = rng.normal(size=100)
        frame = pd.DataFrame(
            {"x": x, "shop": rng.choice(list("pqrstuvw"), 100), "target": 3 * x + rng.normal(size=100)}
        )
        (frame.to_parquet if name.endswith("parquet") else frame.to_csv)(folder / name, index=False)
    (folder / "manifest.csv").write_text("name,rows\na,100\n")
    return folder


@pytest.fixture
def run(folder, tmp_path, fits):
    """Evaluates on `folder`, and gives the workdir and the failures."""

    def run(*models, name="out", tables=(), protocol=None, **options):
        workdir = Workdir(tmp_path / name)
        contenders = [contender(model) for model in models]
        failures = evaluate(
            find_sources(str(folder), only=tables), contenders, workdir, protocol or Protocol(), **options
        )
        return workdir, failures

    return run
