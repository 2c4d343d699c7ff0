"""New rows for a fit, which keeps how it reads columns and all that its recipe learned."""

import dataclasses
from typing import Any

import numpy as np

from tfmjax.fit import structure
from tfmjax.fit.fitted import Fit, cleaned_rows
from tfmjax.fit.inputs import exposed, read_target, read_weights
from tfmjax.inference import TrainingRows
from tfmjax.inference.rows import MOST_APPENDED
from tfmjax.inference.scenarios import group_labels
from tfmjax.inference.shapes import EXACT_ROWS
from tfmjax.recipe.tuning import Solved


def _can_extend(fit: Fit, cleaned: TrainingRows) -> bool:
    """New rows may change what is set aside among the old ones, which a later load would then solve for."""
    old, earlier = fit.cleaned, cleaned.take(slice(len(fit.cleaned)))
    same = all(np.array_equal(vars(earlier)[name], vars(old)[name], equal_nan=True) for name in ("x", "y", "weight"))
    assert cleaned.appended is not None
    few = len(cleaned) - len(old) > 0 and cleaned.appended.sum() <= MOST_APPENDED * (~cleaned.appended).sum()
    new_level = (np.fmax.reduce(cleaned.x) > np.fmax.reduce(old.x))[old.categorical].any()
    return same and few and not new_level and fit.solved.scenarios is None and not len(old) <= EXACT_ROWS < len(cleaned)


def update(fit: Fit, table: Any, y: Any, *, sample_weight: Any, groups: Any, time: Any, exposure: Any) -> Fit:
    """The hyperparameters stay too, until the rows have grown by much."""
    schema, old = fit.schema.with_levels_of(table), fit.rows
    x = schema.encode(table, exposure)
    y, weight = read_target(y, len(x), fit.settings), read_weights(sample_weight, len(x))
    counted = (weight > 0) & (schema.exposure is None or exposed(x[:, schema.exposure_feature], y))
    labels, times = structure.read(fit, table, x, groups, time)
    labels = None if old.groups is None or labels is None else old.groups.max() + 1 + labels
    new = TrainingRows(x, old.categorical, y, weight, labels, times, np.ones(len(y), bool)).take(counted)
    appended = np.zeros(len(old), bool) if old.appended is None else old.appended
    rows = dataclasses.replace(old, appended=appended).joined(new)
    if old.groups is not None and len(named := group_labels(old)):
        rows = dataclasses.replace(rows, groups=np.unique(rows.x[:, named[0]], return_inverse=True)[1])

    cleaning, cleaned = cleaned_rows(rows, schema)
    found = {"rows": len(cleaned), "set_aside": cleaning.report(rows, schema.encoder.sources_, None)}
    tuning = fit.tuning._replace(report=fit.tuning.report | found)
    fields: dict[str, Any] = fit.stored_fields | {"schema": schema, "rows": rows, "tuning": tuning}
    if _can_extend(fit, cleaned) and (ensemble := fit.ensemble.extended(cleaned, slice(len(fit.cleaned), None))):
        return Fit(**fields, cleaning=cleaning, cleaned=cleaned, solved=Solved(ensemble))
    return Fit.condition(fields | {"rows": dataclasses.replace(rows, appended=None)})
