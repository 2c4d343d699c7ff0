"""A board as Markdown, and as one self-contained HTML page. Both show the same sections."""

import json
import re
from collections.abc import Iterable
from typing import Any, NamedTuple

import jinja2
import pandas as pd

from tfmjax.benchmark.board import Board
from tfmjax.benchmark.comparisons import TRIM, head_to_head, standings, to_best
from tfmjax.benchmark.contenders import OURS
from tfmjax.benchmark.figures import draw_figures
from tfmjax.benchmark.metrics import COVERAGES, ROW_SCORES
from tfmjax.benchmark.seal import seal_of
from tfmjax.benchmark.sources import pick


class Section(NamedTuple):
    """A table of text, whose first `labels` columns hold names and the rest numbers."""

    title: str
    note: str
    cells: pd.DataFrame
    labels: int = 1


def as_markdown(board: Board) -> str:
    lines = [f"# {_title(board)}", "", _escape(_scope(board))]
    for title, note, cells, labels in (*_rankings(board), *_details(board)):
        rule = "|" + "|".join("---" if column < labels else "--:" for column in range(cells.shape[1])) + "|"
        lines += ["", f"## {title}", "", note, "", _row(cells.columns), rule, *map(_row, cells.to_numpy())]
    return "\n".join(lines) + "\n"


def as_html(board: Board, subject: str | None = None) -> str:
    order = _order(board)
    (subject,) = pick(order, [subject or (OURS if OURS in order else order[0])], "model")
    environment = jinja2.Environment(loader=jinja2.PackageLoader("tfmjax.benchmark", "."), autoescape=True)
    return environment.get_template("board.html.jinja").render(
        title=_title(board),
        scope=_scope(board),
        rankings=_rankings(board),
        figures=draw_figures(board, order, subject),
        details=_details(board),
    )


def _order(board: Board) -> list[str]:
    return list(standings(board.means("crps")).index)


def _title(board: Board) -> str:
    return f"Board under the perturbation {board.protocol.perturbation}" if board.protocol.perturbation else "Board"


def _scope(board: Board) -> str:
    protocol = board.protocol
    if protocol.holdout:
        folds = f"One split of all the rows, with {protocol.holdout:.0%} to test on"
    else:
        some = f"Only fold {', '.join(map(str, board.folds))} of"
        folds = (
            f"{some if board.folds != protocol.select() else 'Means over all'} {protocol.cv_folds} folds, of at most "
            f"{protocol.train_rows:,} training and {protocol.test_rows:,} test rows"
        )
    sentences = [f"Tables: {len(board.tables)}.", f"{folds}, the same for every model."]
    if protocol.time or protocol.groups:
        sentences.append(f"Folds are split by the column {protocol.time or protocol.groups}.")
    if board.left_out:
        named = ", ".join(board.left_out) if len(board.left_out) <= 10 else f"{len(board.left_out)} tables"
        sentences.append(f"Left out of this board: {named}.")
    return " ".join(sentences)


def _rankings(board: Board) -> list[Section]:
    sections = []
    for score in ROW_SCORES:
        table = standings(board.means(score))
        cells = {
            "Median": _placed(table["median"], "{:.3f}"),
            "Mean rank": _placed(table["mean_rank"], "{:.2f}"),
            "Trimmed mean": _placed(table["trimmed_mean"], "{:.3f}"),
            "Tables won": table["wins"].astype(str),
        }
        note = (
            f"The median and the trimmed mean ({TRIM:.0%} off each end) are of each table's {score.upper()} over the "
            "best on that table. Places are in brackets."
        )
        sections.append(Section(score.upper(), note, _named(pd.DataFrame(cells), "Model")))
    return [*sections, _calibration_and_cost(board), _mean_and_tails(board)]


def _calibration_and_cost(board: Board) -> Section:
    numbers = {
        **{f"{percent}% coverage": board.means(f"coverage_{percent}").mean() for percent in COVERAGES},
        "Lowest 90% coverage": board.means("coverage_90").min(),
        "PIT-KS": board.means("pit_ks").median(),
        **{
            f"{percent}% interval score": to_best(board.means(f"interval_score_{percent}")).median()
            for percent in COVERAGES
        },
        "MAE": to_best(board.means("mae")).median(),
        "R2": board.means("r2").median(),
        "Seconds": board.means("fit_seconds", "predict_seconds").median(),
        "CPU seconds": board.means("fit_cpu_seconds", "predict_cpu_seconds").median(),
    }
    note = (
        "Coverage is the mean over tables, then the lowest table's; the rest are medians over tables. Interval scores "
        "and MAE are over each table's best. Times are for one fold's fit and forecast, on the machine that ran it."
    )
    cells = pd.DataFrame(numbers).loc[_order(board)].map("{:.3f}".format)
    return Section("Calibration, point error and time", note, _named(cells, "Model"))


def _mean_and_tails(board: Board) -> Section:
    bias, errors = board.means("bias"), board.means("mae_of_mean")
    unbiased = (bias.abs() <= 2 * board.standard_errors("bias")).sum().where(bias.notna().all())
    cells = {
        "RMSE": _written(to_best(board.means("rmse")).median(), "{:.3f}"),
        "MAE of the mean": _written(to_best(errors).median(skipna=False), "{:.3f}"),
        "Tables with bias within 2 standard errors": _written(unbiased, f"{{:.0f}} of {len(board.tables)}"),
        "Below the 0.001 quantile": _written(board.pooled("below_0.001"), "{:.4f}"),
        "Above the 0.999 quantile": _written(board.pooled("above_0.999"), "{:.4f}"),
    }
    note = (
        "RMSE and MAE are medians over tables, each over the table's best. The last two columns are shares of all the "
        "test rows, which are 0.001 for a true forecast, or less if the target is discrete."
    )
    return Section("The mean and the tails", note, _named(pd.DataFrame(cells).loc[_order(board)], "Model"))


def _by_table(board: Board) -> list[Section]:
    def with_errors(metric: str) -> pd.DataFrame:
        return _written(board.means(metric), "{:.4g}") + _written(board.standard_errors(metric), " ± {:.2g}", "")

    sections = {
        "CRPS": with_errors("crps"),
        "90% coverage": _written(board.means("coverage_90"), "{:.3f}"),
        "RMSE": _written(board.means("rmse"), "{:.4g}"),
        "MAE of the mean": _written(board.means("mae_of_mean"), "{:.4g}"),
        "Bias of the mean": with_errors("bias"),
    }
    notes = {
        "CRPS": "In each target's own units, with one standard error.",
        "Bias of the mean": "Forecast minus outcome, with one standard error.",
    }
    return [
        Section(f"{title} by table", notes.get(title, "Means over folds."), _named(cells[_order(board)], "Table name"))
        for title, cells in sections.items()
    ]


def _details(board: Board) -> list[Section]:
    order = _order(board)
    pairs = [_pairs(board, score) for score in ROW_SCORES if len(order) > 1]
    terms = [board.models[model] for model in order]
    seals = {
        "Model": order,
        "Kind": [term["kind"] for term in terms],
        "Seal": [seal_of(term) for term in terms],
        "Weights": [str(term["weights"] or "")[:16] for term in terms],
        "Settings": [", ".join(f"{k}={json.dumps(v)}" for k, v in term["settings"].items()) for term in terms],
    }
    return [
        *pairs,
        *_by_table(board),
        Section("Seals", "One set of settings and weights served every table.", pd.DataFrame(seals), len(seals)),
    ]


def _pairs(board: Board, score: str) -> Section:
    pairs = head_to_head(board.means(score))
    cells = {
        "Model": pairs["model"],
        "Against": pairs["rival"],
        **{name.capitalize(): pairs[name].astype(str) for name in ("wins", "ties", "losses")},
        **{name.capitalize(): pairs[name].map("{:.3f}".format) for name in ("ratio", "unclipped", "median")},
        "p (Holm)": pairs["p_holm"].map("{:.2g}".format),
    }
    note = (
        "Ratio is the geometric mean over tables of the model's score over its rival's, each clipped to between 0.5 "
        "and 2. p is from a two-sided paired Wilcoxon test of the log ratios, corrected over these pairs."
    )
    return Section(f"{score.upper()}, pair by pair", note, pd.DataFrame(cells), 2)


def _written(values: Any, form: str, unknown: str = "n/a") -> Any:
    """A series or a frame as text. Folds of results format 1 leave some values unknown."""
    return values.map(lambda value: unknown if pd.isna(value) else form.format(value))


def _placed(values: pd.Series, form: str) -> pd.Series:
    return values.map(form.format) + values.rank(method="min").map(" ({:.0f})".format)


def _named(cells: pd.DataFrame, heading: str) -> pd.DataFrame:
    return cells.rename_axis(heading).reset_index()


def _row(cells: Iterable[str]) -> str:
    return "| " + " | ".join(map(_escape, cells)) + " |"


def _escape(text: str) -> str:
    """An underscore inside a word is left alone, since Markdown gives it no meaning there."""
    return re.sub(r"([\\`*|<>\[\]&~$]|(?<![^\W_])_|_(?![^\W_]))", r"\\\1", text)
