"""The board's figures, as SVG images that a page can embed."""

import base64
import io
import itertools
import math
import warnings
from collections.abc import Sequence
from typing import Any, NamedTuple

import matplotlib as mpl
import numpy as np
from matplotlib.figure import Figure

from tfmjax.benchmark.board import Board
from tfmjax.benchmark.comparisons import clipped_mean, ratio, to_best
from tfmjax.benchmark.metrics import PIT_BINS, ROW_SCORES

# Okabe and Ito's palette, which survives colour blindness.
COLOURS = ("#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9", "#555555")
MARKERS = "osD^vP"
STYLE: Any = {
    "axes.spines.right": False,
    "axes.spines.top": False,
    "figure.constrained_layout.use": True,
    "font.size": 9,
    "legend.frameon": False,
    "svg.fonttype": "none",
    "svg.hashsalt": "board",
    # A table's name may hold dollar signs.
    "text.parse_math": False,
}
WIDTH = 9.5
Looks = dict[str, dict[str, Any]]


class Image(NamedTuple):
    title: str
    caption: str
    source: str


def draw_figures(board: Board, order: Sequence[str], subject: str) -> list[Image]:
    looks = {
        model: {"color": colour, "marker": marker}
        for model, colour, marker in zip(order, itertools.cycle(COLOURS), itertools.cycle(MARKERS), strict=False)
    }
    others = [model for model in order if model != subject]
    # The subject's own variants are its rivals only if it has no others.
    rivals = [model for model in others if board.models[model]["kind"] != board.models[subject]["kind"]] or others
    with mpl.rc_context(STYLE), warnings.catch_warnings():
        # The browser sets the text, with its own fonts.
        warnings.filterwarnings("ignore", "Glyph .* missing from font")
        images = [
            Image(
                "PIT histogram",
                "The level of each outcome in its forecast, randomised at ties. Flat is calibrated; a U is too narrow.",
                _embed(_pit_histograms(board, looks)),
            ),
            Image(
                "Coverage against level, and score against time",
                "Coverage is read from the randomised PIT, so it is fair to discrete targets. Below zero is too "
                "narrow. The score is the geometric mean of CRPS over each table's best, clipped at 2.",
                _embed(_coverage_and_time(board, looks)),
            ),
        ]
        if rivals:
            caption = f"On each table, the best of {', '.join(rivals)}. Bars to the left are wins for {subject}."
            images.insert(
                0, Image(f"{subject} against its best rival", caption, _embed(_ratios(board, subject, rivals)))
            )
    return images


def _ratios(board: Board, subject: str, rivals: list[str]) -> Figure:
    figure = Figure(figsize=(WIDTH, 0.9 + 0.19 * len(board.tables)))
    means = [board.means(score) for score in ROW_SCORES]
    logs = [np.log10(ratio(scores[subject], scores[rivals].min(axis=1))) for scores in means]
    order, places = np.argsort(logs[0]), np.arange(len(board.tables))
    panels = figure.subplots(1, len(logs), sharex=True, sharey=True)
    for axes, score, values in zip(panels, ROW_SCORES, logs, strict=True):
        bars = axes.barh(places, values[order], color=np.where(values[order] < 0, COLOURS[0], COLOURS[1]))
        axes.bar_label(bars, fmt="{:+.3f}", padding=2, fontsize=7)
        axes.axvline(0, color="black", linewidth=0.8)
        axes.set(title=score.upper(), xlabel="log10 of the ratio to the best rival", ylim=(len(places) - 0.4, -0.6))
        axes.use_sticky_edges = False
        axes.margins(x=0.15)
    panels[0].set_yticks(places, [board.tables[table][:40] for table in order])
    return figure


def _pit_histograms(board: Board, looks: Looks) -> Figure:
    rows = math.ceil(len(looks) / 4)
    columns = math.ceil(len(looks) / rows)
    figure = Figure(figsize=(WIDTH, 2.2 * rows))
    panels = figure.subplots(rows, columns, sharey=True, squeeze=False).ravel()
    for axes, (model, look) in zip(panels, looks.items(), strict=False):
        axes.stairs(board.pit_shares(model) * PIT_BINS, np.linspace(0, 1, PIT_BINS + 1), fill=True, color=look["color"])
        axes.axhline(1, color="black", linewidth=0.8, linestyle="--")
        axes.set(title=model, xlabel="PIT", xlim=(0, 1))
    for axes in panels[len(looks) :]:
        axes.remove()
    panels[0].set_ylabel("Density")
    return figure


def _coverage_and_time(board: Board, looks: Looks) -> Figure:
    figure = Figure(figsize=(WIDTH, 3.8))
    coverage, cost = figure.subplots(1, 2)
    half = PIT_BINS // 2
    levels = np.arange(1, half) / half
    scores = to_best(board.means("crps")).apply(clipped_mean)
    seconds = board.means("fit_seconds", "predict_seconds").median()
    cpu_seconds = board.means("fit_cpu_seconds", "predict_cpu_seconds").median()
    for model, look in looks.items():
        shares = board.pit_shares(model)
        central = np.cumsum(shares[half:] + shares[half - 1 :: -1])[:-1]
        coverage.plot(levels, central - levels, label=model, markersize=4, **look)
        cost.plot([cpu_seconds[model], seconds[model]], [scores[model]] * 2, markersize=8, fillstyle="none", **look)
        cost.plot(seconds[model], scores[model], markersize=8, **look)
    coverage.axhline(0, color="black", linewidth=0.8, linestyle="--")
    coverage.set(xlabel="Level of the central interval", ylabel="Coverage minus level", xticks=levels)
    cost.set(xscale="log", xlabel="Median seconds for a fold (hollow: CPU seconds)", ylabel="CRPS over the best")
    times = np.maximum([seconds, cpu_seconds], 1e-6)
    cost.set_xlim(times.min() / 4, times.max() * 4)
    cost.xaxis.set_major_formatter("{x:g}")
    cost.tick_params(which="minor", labelbottom=False)
    figure.legend(loc="outside upper center", ncols=min(len(looks), 6))
    return figure


def _embed(figure: Figure) -> str:
    svg = io.BytesIO()
    figure.savefig(svg, format="svg", metadata={"Date": None})
    return "data:image/svg+xml;base64," + base64.b64encode(svg.getvalue()).decode()
