"""A table too large for one exact solve, read as overlapping regions that are each small enough.

The model reads a region as it would a whole table, so its kernel, noise and warp are the region's own. What the
regions have in common reaches them as the survey's opinion.
"""

import dataclasses
import math

import numpy as np

from tfmjax.inference import shapes
from tfmjax.inference.context import ReadContext, read_context
from tfmjax.inference.partition import Cut, partition, route
from tfmjax.inference.rows import TrainingRows
from tfmjax.inference.survey import Survey, fit_survey
from tfmjax.inference.threads import concurrently
from tfmjax.model import Model
from tfmjax.model.head import Head
from tfmjax.scores import LEVELS

_OWN_SHARE = 0.825  # of a region's rows; the rest are a margin, shared with its neighbours
_ASTRAY = 1.25
_MEMORY = 2.2e9  # bytes, for all the regions of a fit


def most_regions(columns: int) -> int:
    """A row of a read region takes about 12 kB, and 112 bytes for each column."""
    return max(int(_MEMORY / (shapes.REGION_ROWS * (12_000 + 112 * shapes.padded_columns(columns)))), 4)


@dataclasses.dataclass(frozen=True)
class Regions:
    survey: Survey
    tree: Cut | int
    contexts: list[ReadContext | float]  # a number stands for a region whose target is constant

    def quantiles(self, x: np.ndarray, head: Head | None = None) -> tuple[np.ndarray, np.ndarray]:
        quantiles, has_twins = np.empty((len(x), len(LEVELS))), np.empty(len(x), bool)
        cells, opinion = route(self.tree, self.survey.places(x)), self.survey.mean(x)

        def answer(cell: int) -> None:
            rows = cells == cell
            if isinstance(context := self.contexts[cell], ReadContext):
                quantiles[rows], has_twins[rows] = context.quantiles(x[rows], opinion[rows], head)
            else:
                quantiles[rows], has_twins[rows] = context, False

        concurrently(answer, np.unique(cells).tolist())
        return quantiles, has_twins


def _read_region(
    model: Model, rows: TrainingRows, view: int, opinion: np.ndarray, survey: Survey
) -> ReadContext | float:
    """A region far worse than the survey has been steered astray, and may do better with the survey's kernel."""
    if rows.y.min() == rows.y.max():
        return float(rows.y[0])
    contexts = [read_context(model, rows, view, opinion)]
    if float(contexts[0].memory.scale.shortfall) > _ASTRAY:
        contexts.append(read_context(model, rows, 0, opinion, progress=survey.progress))
    return min(contexts, key=lambda context: float(context.memory.scale.shortfall))


def read_regions(model: Model, rows: TrainingRows, views: int, seed: int) -> tuple[Regions, ...]:
    """Each view cuts the table in other places. Where memory is short, views give way first, and then regions."""
    random = np.random.default_rng(seed)
    rows = rows.take(random.permutation(len(rows)))
    survey, opinion = fit_survey(model.config, rows)
    places, most = survey.places(rows.x), most_regions(rows.x.shape[1])
    cells = min(math.ceil(len(rows) / (_OWN_SHARE * shapes.REGION_ROWS)), most)

    def read_view(view: int) -> Regions:
        tree, members = partition(places, cells, min(len(rows), shapes.REGION_ROWS), random)
        return Regions(
            survey,
            tree,
            concurrently(lambda own: _read_region(model, rows.take(own), view, opinion[own], survey), members),
        )

    return tuple(map(read_view, range(min(views, most // cells))))
