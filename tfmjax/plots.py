"""Pictures of forecasts. Each function draws on `ax`, or on a new figure, and returns the axes."""

from collections.abc import Sequence

import numpy as np
from matplotlib.axes import Axes
from matplotlib.dates import ConciseDateFormatter
from matplotlib.ticker import PercentFormatter
from numpy.typing import ArrayLike

from tfmjax.distribution import QuantileDistribution

_FORECAST = "#1f6fb2"
_OUTCOME = "#222222"
_MOST_PERIODS = 200


def _axes(ax: Axes | None) -> Axes:
    if ax is None:
        import matplotlib.pyplot as plt  # Importing pyplot picks a window system, which a report does not need.

        ax = plt.subplots(layout="constrained")[1]
    ax.spines[["top", "right"]].set_visible(False)
    return ax


def plot_distribution(
    forecast: QuantileDistribution, row: int = 0, outcome: float | None = None, *, ax: Axes | None = None
) -> Axes:
    """One row's density, with its 90% interval shaded. An atom shows as a spike."""
    ax, one = _axes(ax), forecast[[row]]
    start, low, high, stop = one.ppf([0.002, 0.05, 0.95, 0.998])[0]
    margin = (stop - start) / 20 or max(abs(start), 1) / 20
    edges = np.linspace(start - margin, stop + margin, 81)
    density = np.diff(one.cdf(edges[None])[0]) / np.diff(edges)
    inside = (edges[1:] >= low) & (edges[:-1] <= high)
    ax.stairs(density * inside, edges, fill=True, color=_FORECAST, alpha=0.3, label="90% interval")
    ax.stairs(density, edges, color=_FORECAST)
    if outcome is not None:
        ax.axvline(outcome, color=_OUTCOME, linestyle="--", linewidth=1, label="outcome")
    ax.set(xlabel="target", ylabel="density")
    ax.legend(frameon=False)
    return ax


def plot_fan(
    forecast: QuantileDistribution,
    x: ArrayLike | None = None,
    outcomes: ArrayLike | None = None,
    *,
    coverages: Sequence[float] = (0.9, 0.5),
    ax: Axes | None = None,
) -> Axes:
    """Central intervals and the median along `x`. Without `x`, the rows stand in the order of their medians."""
    ax, median = _axes(ax), forecast.ppf(0.5)
    if x is None:
        x = np.argsort(np.argsort(median))
        ax.set_xlabel("rows, in order of their median forecast")
    if np.shape(x) != median.shape:
        raise ValueError(f"x must hold one value for each of the {len(median)} rows, but has shape {np.shape(x)}.")
    order = np.argsort(np.asarray(x))
    along = np.asarray(x)[order]
    for depth, coverage in enumerate(sorted(coverages, reverse=True)):
        low, high = forecast.ppf([(1 - coverage) / 2, (1 + coverage) / 2])[order].T
        shade = min(0.18 + 0.12 * depth, 1)
        ax.fill_between(along, low, high, color=_FORECAST, alpha=shade, linewidth=0, label=f"{coverage:.0%} interval")
    ax.plot(along, median[order], color=_FORECAST, linewidth=1.5, label="median")
    if outcomes is not None:
        ax.scatter(along, np.asarray(outcomes)[order], s=7, color=_OUTCOME, alpha=0.6, linewidth=0, label="outcome")
    ax.legend(frameon=False)
    return ax


def plot_over_time(
    forecast: QuantileDistribution, time: ArrayLike, outcomes: ArrayLike | None = None, *, ax: Axes | None = None
) -> Axes:
    """The mean forecast and the outcomes along time. Rows of one time, or of one of 200 periods, are averaged."""
    ax, (instants, instant) = _axes(ax), np.unique(np.asarray(time), return_inverse=True)
    if instant.shape != (len(forecast),):
        raise ValueError(
            f"time must hold one value for each of the {len(forecast)} rows, but has shape {np.shape(time)}."
        )
    step = -(-len(instants) // _MOST_PERIODS)

    def averaged(values: ArrayLike) -> np.ndarray:
        return np.bincount(instant // step, np.asarray(values, float)) / np.bincount(instant // step)

    along, (low, high) = instants[::step], forecast.ppf([0.05, 0.95]).T
    ax.fill_between(
        along, averaged(low), averaged(high), color=_FORECAST, alpha=0.18, linewidth=0, label="a row's 90% interval"
    )
    ax.plot(along, averaged(forecast.mean()), color=_FORECAST, linewidth=1.5, label="forecast mean")
    if outcomes is not None:
        ax.plot(along, averaged(outcomes), ".-", color=_OUTCOME, linewidth=0.7, markersize=4, label="outcome")
    if instants.dtype.kind == "M":
        ax.xaxis.set_major_formatter(ConciseDateFormatter(ax.xaxis.get_major_locator()))
    ax.legend(frameon=False)
    return ax


def share_below(forecast: QuantileDistribution, outcomes: ArrayLike, levels: np.ndarray) -> np.ndarray:
    """The share of outcomes that fall below each level's quantile, which for a true forecast is the level.

    An outcome on an atom counts in proportion (the non-randomised PIT of Czado, Gneiting and Held, 2009).
    """
    y = np.asarray(outcomes, float)
    before, after = forecast.cdf(np.nextafter(y, -np.inf))[:, None], forecast.cdf(y)[:, None]
    return np.clip((levels - before) / np.maximum(after - before, 1e-12), 0, 1).mean(axis=0)


def plot_calibration(forecast: QuantileDistribution, outcomes: ArrayLike, *, ax: Axes | None = None) -> Axes:
    """The share of outcomes below each quantile, and the band in which chance keeps a true forecast 19 times in 20."""
    ax, levels = _axes(ax), np.linspace(0, 1, 101)
    # Kolmogorov's bound, so that the band holds for the whole curve at once.
    chance = 1.36 / np.sqrt(len(forecast))
    ax.fill_between(levels, levels - chance, levels + chance, color="0.9", linewidth=0, label="within chance")
    ax.plot([0, 1], [0, 1], color="0.5", linewidth=1)
    ax.plot(levels, share_below(forecast, outcomes, levels), color=_FORECAST, label="forecast")
    ax.set(xlim=(0, 1), ylim=(0, 1), xlabel="quantile level", ylabel="outcomes below the quantile")
    for axis in (ax.xaxis, ax.yaxis):
        axis.set_major_formatter(PercentFormatter(1))
    ax.legend(frameon=False)
    return ax
