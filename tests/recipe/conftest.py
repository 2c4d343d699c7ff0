import numpy as np
import pytest
from scipy.special import ndtri

from tfmjax.scores import LEVELS


@pytest.fixture(scope="session")
def normal_forecasts():
    """Normal forecasts that differ in centre and width, and outcomes whose standardised errors are given."""

    def make(errors, seed=1):
        random = np.random.default_rng(seed)
        centre, width = 3 * random.normal(size=len(errors)), random.uniform(0.8, 1.25, len(errors))
        return centre[:, None] + width[:, None] * ndtri(LEVELS), centre + width * errors

    return make


@pytest.fixture(scope="session")
def even_errors():
    """Standard normal errors without sampling noise."""
    return lambda rows: ndtri((np.arange(rows) + 0.5) / rows)


@pytest.fixture(scope="session")
def pinball():
    """Each row's CRPS and CRLS, from their definitions."""

    def score(quantiles, y):
        miss = y[:, None] - quantiles
        loss = np.maximum(LEVELS * miss, (LEVELS - 1) * miss) / 1000
        return np.stack([2 * loss.sum(axis=1), (loss / (LEVELS * (1 - LEVELS))).sum(axis=1)])

    return score
