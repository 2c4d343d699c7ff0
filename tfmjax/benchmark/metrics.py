"""Everything that is measured of one fold's forecasts."""

import numpy as np
from scipy import stats

from tfmjax.scores import LEVELS, MEDIAN, WEIGHTS, randomised_pit, weighted_scores

COVERAGES = (90, 95)
METRICS = (
    *WEIGHTS,
    *(f"{name}_{percent}" for percent in COVERAGES for name in ("coverage", "interval_score")),
    *("pit_ks", "sharpness", "mae", "rmse", "r2"),
)
# Results of format 1 lack these.
DIAGNOSTICS = ("crps_se", "mae_of_mean", "bias", "bias_se", "below_0.001", "above_0.999")
# Kept for each test row, for paired tests.
ROW_SCORES = ("crps", "crls")
PIT_BINS = 20


def measure(quantiles: np.ndarray, y: np.ndarray) -> tuple[dict[str, float], np.ndarray, np.ndarray]:
    """Score forecasts of shape [rows, 999]. Crossing quantiles are sorted first.

    Returns:
        The value of each of `METRICS` and `DIAGNOSTICS`, the PIT histogram's counts, and `ROW_SCORES` as [rows, 2].

    Raises:
        ValueError: if the shape is wrong, or a quantile or a metric is not finite.
    """
    quantiles = np.asarray(quantiles, float)
    if quantiles.shape != (len(y), len(LEVELS)):
        raise ValueError(f"predict_quantiles gave shape {quantiles.shape}, not {(len(y), len(LEVELS))}.")
    if broken := np.count_nonzero(~np.isfinite(quantiles).all(axis=1)):
        raise ValueError(f"The quantiles of {broken} of {len(y)} rows hold NaN or infinity.")
    quantiles = np.sort(quantiles, axis=1)

    with np.errstate(over="ignore", invalid="ignore"):
        scores = dict(zip(WEIGHTS, weighted_scores(quantiles, y, np.stack(list(WEIGHTS.values()))).T, strict=True))
        for percent in COVERAGES:
            scores[f"coverage_{percent}"], scores[f"interval_score_{percent}"] = interval(quantiles, y, percent)
        scores |= {"below_0.001": y < quantiles[:, 0], "above_0.999": y > quantiles[:, -1]}
        metrics = {name: float(np.mean(values)) for name, values in scores.items()} | _point_metrics(quantiles, y)
        metrics["crps_se"] = _standard_error(scores["crps"])
    pit = randomised_pit(quantiles, y)
    metrics["pit_ks"] = float(stats.ks_1samp(pit, lambda level: level, method="asymp").statistic)
    if overflowed := [name for name in (*METRICS, *DIAGNOSTICS) if not np.isfinite(metrics[name])]:
        raise ValueError(f"Not finite: {', '.join(overflowed)}.")
    counts = np.histogram(pit, PIT_BINS, range=(0, 1))[0]
    return metrics, counts, np.column_stack([scores[name] for name in ROW_SCORES])


def interval(quantiles: np.ndarray, y: np.ndarray, percent: int) -> tuple[np.ndarray, np.ndarray]:
    """Whether the closed central interval covers y, and its interval score (Gneiting and Raftery, 2007).

    The score is the width plus 2 / alpha times the distance by which y misses, with alpha = 1 - percent / 100.
    """
    outside = (100 - percent) * 5
    low, high = quantiles[:, outside - 1], quantiles[:, -outside]
    miss = np.abs(y - np.clip(y, low, high))
    return miss == 0, high - low + 200 / (100 - percent) * miss


def _point_metrics(quantiles: np.ndarray, y: np.ndarray) -> dict[str, float]:
    # Moments about the median lose nothing to a large offset, and give a point forecast's mean to the last bit.
    median = quantiles[:, MEDIAN]
    offsets = quantiles - median[:, None]
    shift = offsets.mean(axis=1)
    variance = np.einsum("rk,rk->r", offsets, offsets) / len(LEVELS) - shift**2
    errors = median - y + shift
    squared_error = np.mean(errors**2)
    return {
        "sharpness": float(np.sqrt(variance).mean()),
        "mae": float(np.abs(y - median).mean()),
        "rmse": float(np.sqrt(squared_error)),
        "r2": float(1 - squared_error / y.var()) if np.ptp(y) else float(squared_error == 0),
        "mae_of_mean": float(np.abs(errors).mean()),
        "bias": float(errors.mean()),
        "bias_se": _standard_error(errors),
    }


def _standard_error(values: np.ndarray) -> float:
    return float(values.std() / np.sqrt(max(len(values) - 1, 1)))
