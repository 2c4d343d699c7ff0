"""The loss, on forecasts that are made by hand for one encoded context."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy.special import ndtri

from tfmjax.checkpoint import load_model
from tfmjax.inference import TrainingRows
from tfmjax.inference.exact import fit_expert
from tfmjax.model.arrays import cast
from tfmjax.model.network import Forecast
from tfmjax.model.targets import KNOTS
from tfmjax.scores import LEVELS
from tfmjax.training.objective import LossWeights, table_loss

RANDOM = np.random.default_rng(0)
Y = RANDOM.normal(size=200)
NORMAL = ndtri(LEVELS)


@pytest.fixture(scope="module")
def encode(tiny_checkpoint):
    model, x = load_model(tiny_checkpoint), RANDOM.normal(size=(200, 2))
    return lambda y: jax.device_put(
        cast(fit_expert(model, TrainingRows(x, np.zeros(2, bool), y, np.ones(200))).cache, np.float32)
    )


def loss(cache, quantiles, y, probability=None, **weights):
    probability = cache.target.knots.share if probability is None else probability
    rows = (jnp.tile(np.float32(each), (len(y), 1)) for each in (quantiles, probability))
    return float(table_loss(Forecast(*rows, cache), jnp.float32(y), LossWeights(**weights)))


def test_a_right_forecast_scores_about_the_log_of_its_crps_and_a_wrong_one_more(encode):
    cache = encode(Y)
    right = loss(cache, NORMAL, NORMAL)
    assert right == pytest.approx(np.log(1 / np.sqrt(np.pi)), abs=0.03)
    assert all(loss(cache, wrong, NORMAL) > right for wrong in (0.8 * NORMAL, 1.2 * NORMAL, NORMAL + 0.2))


def test_queries_without_an_outcome_do_not_count(encode):
    cache, weights = encode(Y), {"crls_share": 0.25, "mean_weight": 0.2, "knot_weight": 0.3}
    padded = loss(cache, NORMAL, np.r_[Y[:50], [np.nan] * 30], **weights)
    assert padded == pytest.approx(loss(cache, NORMAL, Y[:50], **weights), abs=1e-5)


def test_the_loss_of_the_mean_sees_a_runaway_tail_that_crps_barely_does(encode):
    cache, runaway = encode(Y), np.r_[NORMAL[:-1], 300]
    plain, with_mean = (
        loss(cache, runaway, NORMAL, mean_weight=weight) - loss(cache, NORMAL, NORMAL, mean_weight=weight)
        for weight in (0, 1)
    )
    assert with_mean > 20 * plain > 0


def test_the_loss_of_the_knots_is_least_at_the_true_chance_of_a_rare_event(encode):
    events = 1.0 * (np.arange(200) < 10)
    cache, y = encode(events), (events - events.mean()) / events.std()
    chances = [0.01, 0.03, 0.05, 0.08, 0.2]
    losses = [loss(cache, NORMAL, y, np.pad([1 - p, p], (0, KNOTS - 2)), knot_weight=1) for p in chances]
    assert chances[np.argmin(losses)] == 0.05
