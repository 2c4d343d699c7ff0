"""The figures and numbers of the report."""

import base64
import io
import json
from collections.abc import Callable
from typing import Any

import jinja2
import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from tfmjax import plots
from tfmjax.cleaning.notes import OUTSIDE, describe_set_aside
from tfmjax.distribution import QuantileDistribution
from tfmjax.fit import Fit, Trial
from tfmjax.inference.clock import Clock
from tfmjax.report.verdict import judge_bias, judge_coverage
from tfmjax.scores import LEVELS

_COVERAGES = (0.5, 0.8, 0.9, 0.95)
_SCORED_ROWS = 5000
_DRAWN_ROWS = 300
_HORIZONS = 6


def render_report(fit: Fit, target: str, test: Trial | None = None, outside: int = 0) -> str:
    """Judges the fit on `test`; without it, judges a second fit on training rows that it left out.

    `outside` counts the rows to forecast that lie outside the training data.
    """
    notes = describe_set_aside(fit.report.get("set_aside", {})) + [f"{outside} test rows {OUTSIDE}."] * bool(outside)
    trial = Trial.of(fit.stored_fields) if test is None else test
    template = jinja2.Environment(
        loader=jinja2.PackageLoader("tfmjax.report", ""), autoescape=True, undefined=jinja2.StrictUndefined
    ).get_template("page.html")
    return template.render(
        target=target,
        notes=notes,
        training_rows=len(fit.rows.y),
        on_test_rows=test is not None,
        findings=None if trial is None else _findings(fit, trial.sample(_SCORED_ROWS, seed=0), target),
        fit_report=json.dumps(fit.report, indent=2, ensure_ascii=False),
    )


def _findings(fit: Fit, trial: Trial, target: str) -> dict[str, Any]:
    forecast, y = trial.fit.distribution(trial.x), trial.y
    blind = QuantileDistribution(np.tile(np.quantile(fit.known.y, LEVELS), (len(y), 1)))
    drawn = np.linspace(0, len(y) - 1, min(len(y), _DRAWN_ROWS)).astype(int)
    columns = zip(fit.schema.names, trial.importances(), fit.schema.encoder.kinds_.values(), strict=False)

    def draw_fan(ax: Axes) -> None:
        plots.plot_fan(forecast[drawn], outcomes=y[drawn], ax=ax).set_ylabel(target, parse_math=False)

    return {
        "rows": len(y),
        "verdict": [judge_coverage(forecast, y), judge_bias(forecast.mean(), y)],
        "over_time": _over_time(trial, forecast, target),
        "intervals": [_interval(forecast, y, coverage) for coverage in _COVERAGES],
        "scores": {"This fit": _scores(forecast, y), "Ignoring the features": _scores(blind, y)},
        "fan": _picture(draw_fan, width=8.5),
        "calibration": _picture(lambda ax: plots.plot_calibration(forecast, y, ax=ax), width=4.6),
        "columns": sorted(columns, key=lambda column: -column[1]),
    }


def _over_time(trial: Trial, forecast: QuantileDistribution, target: str) -> dict[str, Any] | None:
    """For a fit with a time. The horizon counts from its last training row."""
    rows, clock = trial.fit.rows, Clock.of(trial.fit.rows)
    if (
        rows.time is None
        or clock is None
        or (time := clock.times(trial.x) if trial.time is None else trial.time) is None
    ):
        return None
    if not (known := np.isfinite(time)).any():
        return None
    time, forecast, y = time[known], forecast[known], trial.y[known]
    dated = clock.feature is not None and trial.fit.schema.encoder.trend_[clock.feature]
    axis = pd.to_datetime(trial.x[known, clock.feature], unit="D").to_numpy() if dated else time

    def draw(ax: Axes) -> None:
        plots.plot_over_time(forecast, axis, y, ax=ax).set_ylabel(target, parse_math=False)

    ahead, spans = (time - rows.time.max()).round(6), []
    for instants in np.array_split(distinct := np.unique(ahead), min(_HORIZONS, len(distinct))):
        own = (instants[0] <= ahead) & (ahead <= instants[-1])
        span = {"first": instants[0], "last": instants[-1], "rows": own.sum(), "outcome": y[own].mean()}
        spans.append(span | {"mean": forecast[own].mean().mean()} | _interval(forecast[own], y[own], 0.9))
    return {"picture": _picture(draw, width=8.5), "unit": "Days" if dated else "Time", "horizons": spans}


def _interval(forecast: QuantileDistribution, y: np.ndarray, coverage: float) -> dict[str, float]:
    low, high = forecast.ppf([(1 - coverage) / 2, (1 + coverage) / 2]).T
    return {
        "coverage": coverage,
        "covered": np.mean((low <= y) & (y <= high)),
        "chance": 1.96 * np.sqrt(coverage * (1 - coverage) / len(y)),
        "width": np.median(high - low),
    }


def _scores(forecast: QuantileDistribution, y: np.ndarray) -> list[float]:
    return [forecast.crps(y).mean(), forecast.crls(y).mean(), np.abs(forecast.ppf(0.5) - y).mean()]


def _picture(draw: Callable[[Axes], object], width: float) -> str:
    """An SVG as a data address. Inside an `img`, nothing in it can run."""
    figure, svg = Figure(figsize=(width, 4), layout="constrained"), io.BytesIO()
    draw(figure.subplots())
    figure.savefig(svg, format="svg", metadata={"Date": None})
    return "data:image/svg+xml;base64," + base64.b64encode(svg.getvalue()).decode()
