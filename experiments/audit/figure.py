"""The audit's figure: each comparison as the old harness and as the proper score see it."""

from pathlib import Path

import matplotlib as mpl
import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from experiments.audit.ablations import PUBLISHED
from experiments.audit.comparisons import Pair
from tfmjax.benchmark.comparisons import CLIP
from tfmjax.benchmark.figures import COLOURS, STYLE, WIDTH

SEARCHES = {"old": "the old harness", "proper": "proper scores"}


def draw(overall: pd.Series, pairs: list[Pair], path: Path) -> None:
    """`overall` holds a ratio for each search, variant, reference and score."""
    labels = [variant if reference == PUBLISHED else f"{variant} / {reference.lower()}" for variant, reference in pairs]
    places = np.arange(len(pairs))
    with mpl.rc_context(STYLE):
        figure = Figure(figsize=(WIDTH, 1.4 + 0.42 * len(pairs)))
        panels = figure.subplots(len(SEARCHES), 2, sharex=True, sharey=True)
        for row, (search, words) in zip(panels, SEARCHES.items(), strict=True):
            for axes, score in zip(row, ("crps", "crls"), strict=True):
                old, proper = ([overall[search, *pair, name] for pair in pairs] for name in (f"old_{score}", score))
                axes.axvline(1, color="black", linewidth=0.8)
                axes.hlines(places, old, proper, color="#bbbbbb")
                axes.plot(old, places, "s", color=COLOURS[1], fillstyle="none", label="Scored by the old harness")
                axes.plot(proper, places, "o", color=COLOURS[0], markersize=4, label="Proper score")
                axes.set(title=f"{score.upper()}, spread chosen by {words}", xscale="log")
        first = panels[0, 0]
        first.set(xlim=(CLIP[0] * 0.95, CLIP[1] / 0.95), ylim=(len(pairs) - 0.5, -0.5))
        first.set_yticks(places, labels)
        first.set_xticks(ticks := [0.5, 0.7, 1, 1.4, 2], map(str, ticks))
        first.minorticks_off()
        figure.supxlabel("Ratio to the published recipe, or to the model after the slash. Lower is better.", size=9)
        figure.legend(*first.get_legend_handles_labels(), loc="outside upper center", ncols=2)
        figure.savefig(path, dpi=110)
