import numpy as np
import pytest
import scoringrules
from scipy import stats
from sklearn import metrics as sklearn_metrics

from tfmjax.benchmark.metrics import measure

LEVELS = np.arange(1, 1000) / 1000


@pytest.fixture(scope="module")
def normal():
    """True forecasts: their means, scales, quantiles and outcomes."""
    rng = np.random.default_rng(0)
    mean, scale = rng.normal(size=2000), rng.uniform(0.5, 2, 2000)
    return mean, scale, stats.norm.ppf(LEVELS) * scale[:, None] + mean[:, None], rng.normal(mean, scale)


def test_crps_agrees_with_scoringrules_closed_form(normal):
    mean, scale, quantiles, y = normal
    metrics, _, rows = measure(quantiles, y)
    expected = scoringrules.crps_normal(y, mean, scale, backend="numpy")
    np.testing.assert_allclose(rows[:, 0], expected, rtol=1e-3)
    assert metrics["crps"] == pytest.approx(expected.mean(), rel=1e-5)


@pytest.mark.parametrize("percent", [90, 95])
def test_intervals_agree_with_scoringrules(normal, percent):
    mean, scale, quantiles, y = normal
    low, high = stats.norm.interval(percent / 100, mean, scale)
    metrics = measure(quantiles, y)[0]
    expected = scoringrules.interval_score(y, low, high, 1 - percent / 100, backend="numpy")
    assert metrics[f"interval_score_{percent}"] == pytest.approx(expected.mean())
    assert metrics[f"coverage_{percent}"] == np.mean((low <= y) & (y <= high))


def test_weighted_crps_agrees_with_scoringrules_quantile_scores(normal):
    _, _, quantiles, y = normal
    skewed, y = np.exp(quantiles[:50]), np.exp(y[:50])
    by_level = scoringrules.quantile_score(y[:, None], skewed, LEVELS, backend="numpy").mean(axis=0)
    metrics = measure(skewed, y)[0]
    for name, weight in {"centre": LEVELS * (1 - LEVELS), "left": (1 - LEVELS) ** 2, "right": LEVELS**2}.items():
        assert metrics[f"crps_{name}"] == pytest.approx(2 * weight @ by_level / 1000)


def test_point_metrics_use_the_median_for_mae_and_the_mean_otherwise(normal):
    quantiles, y = np.exp(normal[2]), np.exp(normal[3])
    metrics = measure(quantiles, y)[0]
    assert metrics["mae"] == pytest.approx(sklearn_metrics.mean_absolute_error(y, np.median(quantiles, axis=1)))
    assert metrics["rmse"] == pytest.approx(sklearn_metrics.root_mean_squared_error(y, quantiles.mean(axis=1)))
    assert metrics["r2"] == pytest.approx(sklearn_metrics.r2_score(y, quantiles.mean(axis=1)))
    assert metrics["sharpness"] == pytest.approx(quantiles.std(axis=1).mean())


def test_the_means_errors_and_the_shares_beyond_the_outer_quantiles(normal):
    mean, scale, _, y = normal
    shifted = stats.norm(mean + 0.5, scale / 2)
    metrics, _, rows = measure(shifted.ppf(LEVELS[:, None]).T, y)
    errors = mean + 0.5 - y
    expected = {"bias": errors.mean(), "bias_se": stats.sem(errors), "mae_of_mean": np.abs(errors).mean()}
    expected |= {"below_0.001": np.mean(shifted.cdf(y) < 0.001), "above_0.999": np.mean(shifted.sf(y) < 0.001)}
    expected["crps_se"] = stats.sem(rows[:, 0])
    assert {name: metrics[name] for name in expected} == pytest.approx(expected)


def test_pit_ks_is_the_distance_of_the_true_pit_from_uniform(normal):
    mean, scale, quantiles, y = normal
    narrow = mean[:, None] + 0.5 * (quantiles - mean[:, None])
    expected = stats.kstest(stats.norm.cdf(y, mean, 0.5 * scale), "uniform").statistic
    metrics, counts, _ = measure(narrow, y)
    assert metrics["pit_ks"] == pytest.approx(expected, abs=1e-3)
    assert counts.sum() == len(y)
    assert min(counts[0], counts[-1]) > 4 * counts[10]


def test_a_true_forecast_of_a_discrete_target_has_a_uniform_pit():
    y = np.random.default_rng(1).poisson(0.5, 2000).astype(float)
    assert measure(np.tile(stats.poisson.ppf(LEVELS, 0.5), (2000, 1)), y)[0]["pit_ks"] < 0.03


def test_an_exact_forecast_of_a_constant_is_perfect():
    metrics = measure(np.full((30, 999), 0.1), np.full(30, 0.1))[0]
    assert [metrics[name] for name in ("crps", "crls", "rmse", "coverage_90", "r2")] == [0, 0, 0, 1, 1]


def test_crossing_quantiles_are_sorted(normal):
    quantiles, y = normal[2][:20], normal[3][:20]
    assert measure(quantiles[:, ::-1], y)[0] == measure(quantiles, y)[0]


@pytest.mark.parametrize(
    ("quantiles", "complaint"),
    [(np.zeros((3, 99)), "shape"), (np.full((3, 999), np.nan), "3 of 3 rows"), (np.full((3, 999), 1e200), "rmse")],
)
def test_unusable_forecasts_are_refused(quantiles, complaint):
    with pytest.raises(ValueError, match=complaint):
        measure(quantiles, np.arange(3.0))
