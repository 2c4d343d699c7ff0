"""The audit's results as Markdown, with the conclusion that they support."""

import re
import shutil
from collections.abc import Iterable, Sequence
from pathlib import Path

import pandas as pd

from experiments.audit import figure
from experiments.audit.ablations import BARE, PUBLISHED, SCORES
from experiments.audit.comparisons import ABLATIONS, TIE, Pair, leads, rivals_in, table_ratios, table_scores, verdicts
from experiments.audit.figure import SEARCHES
from tfmjax.atomic import replacing
from tfmjax.benchmark.comparisons import clipped_mean
from tfmjax.benchmark.seal import Terms

START, END = "<!-- results: start -->", "<!-- results: end -->"
_FIGURE = "audit.png"
_FEW_FOLDS = 2
# By whether there is a lead under the old harness, and under the proper score.
_FATES = {
    (True, True): "The lead survives.",
    (True, False): "The lead does not survive.",
    (False, True): "There is a lead under the proper score only.",
    (False, False): "There is no lead under either.",
}


def _table(header: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    return "\n".join(f"| {' | '.join(row)} |" for row in (header, ["---"] * len(header), *rows))


def _overall(ratios: pd.DataFrame) -> pd.Series:
    return ratios.apply(clipped_mean, axis=1)


def _conclusion(overall: pd.Series, references: list[str]) -> str:
    lines = ["With its spread chosen by the old harness, the published recipe's ratios are:\n"]
    for reference in references:
        for score in ("crps", "crls"):
            old, proper = (overall["old", PUBLISHED, reference, name] for name in (f"old_{score}", score))
            lines.append(
                f"- {score.upper()} against {'the bare model' if reference == BARE else reference}: {old:.3f} under "
                f"the old harness and {proper:.3f} under the proper score. {_FATES[old < 1 - TIE, proper < 1 - TIE]}"
            )
    return "\n".join(lines)


def _comparisons(records: pd.DataFrame, ratios: pd.DataFrame, search: str, pairs: list[Pair]) -> str:
    rows = []
    for variant, reference in pairs:
        own = records[(records["search"] == search) & (records["variant"] == variant)]
        by_score = (ratios.loc[search, variant, reference, score] for score in SCORES)
        cells = [f"{clipped_mean(r):.3f} ({(verdicts(r) < 0).sum()}:{(verdicts(r) > 0).sum()})" for r in by_score]
        spread = "" if variant == BARE else f"{own['spread'].median():.2f}"
        rows.append([variant, reference, *cells, f"{own['coverage'].mean():.3f}", spread])
    return _table(["Forecast", "Against", *SCORES.values(), "90% coverage", "Median spread"], rows)


def _brakes(records: pd.DataFrame) -> str:
    own = records[(records["search"] == "old") & (records["variant"] == PUBLISHED)]
    recentred, overfit, gated = (int(own[name].sum()) for name in ("recentred", "overfit", "gated"))
    void = int((table_scores(records).loc["old", BARE]["old_crps"] == 0).sum())
    return (
        f"Of the published recipe's {len(own)} fits, {recentred} kept re-centring, {overfit} reverted it as too good, "
        f"and {gated} met the scale gate. The bare model's old CRPS is zero or less on {void} of the tables."
    )


def _fewer_folds(records: pd.DataFrame, ratios: pd.DataFrame, pairs: list[Pair]) -> str:
    folds = sorted(records["fold"].unique())
    if len(folds) <= _FEW_FOLDS:
        return f"This takes more than {_FEW_FOLDS} folds."
    few = table_ratios(records[records["fold"].isin(folds[:_FEW_FOLDS])], pairs)
    rows = []
    for score, words in SCORES.items():
        both = [frame.xs(score, level="score") for frame in (few, ratios)]
        overall = [_overall(frame) for frame in both]
        changes = (verdicts(first) != verdicts(second) for first, second in (overall, both))
        headline = " and ".join(f"{values['old', PUBLISHED, BARE]:.3f}" for values in overall)
        counts = [f"{changed.to_numpy().sum()} of {changed.size}" for changed in changes]
        rows.append([words, headline, f"{(overall[0] - overall[1]).abs().max():.3f}", *counts])
    headline = f"Published over bare, on {_FEW_FOLDS} and {len(folds)} folds"
    header = [
        "Score",
        headline,
        "Largest change in a ratio",
        "Overall verdicts that change",
        "Tables' verdicts that change",
    ]
    return _table(header, rows)


def split_page(page: Path) -> tuple[str, str]:
    """The text before and after the page's results."""
    match = re.fullmatch(f"(.*?{START}).*({END}.*)", page.read_text(encoding="utf-8"), re.DOTALL)
    if match is None:
        raise ValueError(f"{page} has no place for the results. Mark one with {START} and {END}.")
    return match[1], match[2]


def write(records: pd.DataFrame, terms: Terms, workdir: Path, page: Path | None) -> str:
    """Writes audit.md and the figure into `workdir`, and into `page` if one is given. Returns the Markdown."""
    rivals = rivals_in(records)
    pairs = leads(rivals) + ABLATIONS
    ratios = table_ratios(records, pairs)
    overall = _overall(ratios)
    figure.draw(overall, pairs, workdir / _FIGURE)
    tables, folds = records[["table", "fold"]].nunique()
    sections = [
        f"Tables: {tables}. Folds: {folds}. Weights: `{terms['weights'][:12]}`.",
        "### Conclusion",
        _conclusion(overall, [BARE, *rivals]),
        f"![Each comparison under the old harness and under proper scores]({_FIGURE})",
    ]
    for search, words in SEARCHES.items():
        sections += [f"### Spread chosen by {words}", _comparisons(records, ratios, search, pairs)]
    sections += [_brakes(records), "### Two folds against all", _fewer_folds(records, ratios, pairs)]
    text = "\n\n".join(sections)
    (workdir / "audit.md").write_text(text + "\n", encoding="utf-8")
    if page is not None:
        before, after = split_page(page)
        with replacing(page.with_name(_FIGURE)) as scratch:
            shutil.copyfile(workdir / _FIGURE, scratch)
        with replacing(page) as scratch:
            scratch.write_text(f"{before}\n\n{text}\n\n{after}", encoding="utf-8")
    return text
