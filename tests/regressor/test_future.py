"""Forecasts for later times."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal

from tfmjax import TFMRegressor

WEEKS = pd.date_range("2020-01-06", periods=190, freq="7D")
FRAME = pd.DataFrame({"week": WEEKS.repeat(2), "shop": ["north", "south"] * 190})
PAST = np.arange(380) < 320


def forecast(y):
    model = TFMRegressor(views=1).fit(FRAME[PAST], y[PAST], time="week")
    return model, model.predict_distribution(FRAME[~PAST])


def noise(seed):
    return np.random.default_rng(seed).normal(size=380)


@pytest.fixture(scope="module")
def growing():
    step = np.arange(380) // 2
    mean = 100 + 0.3 * step + 8 * np.sin(2 * np.pi * step * 7 / 365.25) + 20 * (FRAME["shop"] == "north").to_numpy()
    return mean, *forecast(mean + noise(0))


def test_a_trend_a_season_and_each_shops_level_carry_forward(growing):
    mean, model, future = growing
    assert np.abs(future.mean() - mean[~PAST]).mean() < 1.5
    assert model.fit_report_["outlook"]["shares"]["trend"] > 0.9 and model.fit_report_["held_out"]["folds"] == 3


def test_a_saved_fit_keeps_its_outlook_and_rows_may_come_in_any_order(growing, tmp_path):
    growing[1].save(tmp_path / "fit")
    mixed = FRAME.iloc[[379, 0, 330, 5]]
    found = TFMRegressor.load(tmp_path / "fit").predict_quantiles(mixed)
    assert_array_equal(found, growing[1].predict_quantiles(mixed))
    np.testing.assert_allclose(found[[0, 2]], growing[2].quantiles[[59, 10]], atol=0.01)


def test_intervals_for_a_random_walk_widen_with_the_horizon_and_hold():
    paths = [np.cumsum(noise(seed + 10)[:190]).repeat(2) + 0.3 * noise(seed) for seed in range(10)]
    low, high = np.transpose([forecast(y)[1].ppf([0.05, 0.95]) for y in paths], (2, 0, 1))
    outcomes = np.array(paths)[:, ~PAST]
    assert (high - low)[:, -4:].mean() > 2 * (high - low)[:, :4].mean()
    assert np.mean((low <= outcomes) & (outcomes <= high)) >= 0.7


def test_a_calm_last_window_does_not_narrow_the_intervals():
    calm = (np.arange(380) >= 256) & PAST
    low, high = forecast(noise(0) * np.where(calm, 0.8, 1))[1].ppf([0.05, 0.95]).T
    assert np.mean(high - low) > 2 * 1.645 * 0.8
