import os

import jax
import pytest
from hypothesis import settings

settings.register_profile("repeatable", derandomize=True, deadline=None, database=None)
settings.load_profile("repeatable")


def pytest_configure(config):
    """One compilation cache serves the tests, the processes that they start, and the next run."""
    folder = os.environ.setdefault("JAX_COMPILATION_CACHE_DIR", str(config.rootpath / ".pytest_cache" / "jax"))
    os.environ["JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS"] = "0.1"
    jax.config.update("jax_compilation_cache_dir", folder)
    jax.config.update("jax_persistent_cache_min_compile_time_secs", 0.1)
    os.environ["MPLBACKEND"] = "agg"


@pytest.fixture
def strict_promotion():
    """Makes an accidental broadcast, or a silent change of precision, an error."""
    with jax.numpy_rank_promotion("raise"), jax.numpy_dtype_promotion("strict"):
        yield


@pytest.fixture(scope="session")
def tiny_checkpoint(tmp_path_factory):
    """The smallest model, untrained. It compiles fastest, and is already a kernel regression."""
    from flax import nnx

    from tfmjax.checkpoint import save_model
    from tfmjax.model import SIZES, Model

    folder = tmp_path_factory.mktemp("tiny")
    save_model(folder, Model(SIZES["tiny"], rngs=nnx.Rngs(0)))
    return folder
