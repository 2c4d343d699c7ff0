import numpy as np
import pandas as pd
import pytest

from tests.training import toy


@pytest.fixture(scope="session")
def unbroken(tmp_path_factory):
    """The workdir of a run on one device that nothing interrupted."""
    workdir = tmp_path_factory.mktemp("unbroken")
    toy.train(workdir, "--snapshots=2,4", "--log_steps=4")
    return workdir


@pytest.fixture(scope="session")
def tables(tmp_path_factory):
    folder, rng = tmp_path_factory.mktemp("tables"), np.random.default_rng(0)
    for name in ("alpha", "beta", "gamma"):
        frame = pd.DataFrame(rng.normal(size=(200, 3)), columns=["a", "b", "c"])
        frame.assign(target=frame.a + frame.b + rng.normal(size=200)).to_csv(folder / f"{name}.csv", index=False)
    return folder
