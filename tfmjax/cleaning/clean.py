"""What is set aside from the training rows, and from the queries to match."""

import dataclasses
from typing import Any, NamedTuple

import numpy as np

from tfmjax.cleaning.copies import surplus_copies
from tfmjax.cleaning.outliers import foretold, likely_codes, wild_values
from tfmjax.cleaning.row_numbers import is_row_number, is_sorted_by
from tfmjax.inference import TrainingRows

TARGET = -1  # stands for the target among the features' indices
_TYPICAL_WEIGHT = 0.9  # as a quantile, so that neither one huge weight nor a mass of tiny ones sets it
_WEIGHT_RANGE = (1e-4, 30)  # over the typical weight: less tells nothing, and no row is exact enough for more
_FAR_TARGET = (0.005, 0.995)  # as quantiles
_NAMED = 10


class Cleaning(NamedTuple):
    wild: dict[int, np.ndarray]  # the rows with a wild value, by feature
    codes: dict[int, list[float]]
    unused: list[int]
    copies: int
    weightless: int
    kept: np.ndarray  # the rows to fit on

    @property
    def feature_codes(self) -> dict[int, list[float]]:
        return {feature: values for feature, values in self.codes.items() if feature != TARGET}

    def apply(self, x: np.ndarray) -> np.ndarray:
        """Codes and unused columns become gaps. A wild query stays as it is, and gets a wide forecast."""
        return _with_gaps(x, self.codes, self.unused)

    def report(self, rows: TrainingRows, names: np.ndarray, positions: np.ndarray | None) -> dict[str, Any]:
        """For `fit_report_`. `names` are the features' columns, and None is the target."""

        def of(feature: int) -> tuple[str | None, np.ndarray]:
            return (None, rows.y) if feature == TARGET else (str(names[feature]), rows.x[:, feature])

        wild = [
            {
                "column": of(feature)[0],
                "row": int(row if positions is None else positions[row]),
                "value": float(of(feature)[1][row]),
            }
            for feature, found in self.wild.items()
            for row in found[:_NAMED]
        ]
        codes = [
            {"column": of(feature)[0], "value": value, "rows": int((of(feature)[1] == value).sum())}
            for feature, values in self.codes.items()
            for value in values
        ]
        counts = {"copies": self.copies, "weightless_rows": self.weightless}
        return {"wild_values": wild, "missing_codes": codes, "unused_columns": [of(f)[0] for f in self.unused]} | counts


def _with_gaps(x: np.ndarray, codes: dict[int, list[float]], unused: list[int]) -> np.ndarray:
    features = codes.keys() - {TARGET}
    if features or unused:
        x = x.copy()
        x[:, unused] = np.nan
        for feature in features:
            x[np.isin(x[:, feature], codes[feature]), feature] = np.nan
    return x


def clean(rows: TrainingRows) -> tuple[Cleaning, TrainingRows]:
    """What was found, and the rows to fit on."""
    least, most = np.quantile(rows.weight, _TYPICAL_WEIGHT, method="lower") * np.array(_WEIGHT_RANGE)
    numeric, weighty = np.flatnonzero(~rows.categorical).tolist(), rows.weight >= least
    codes = {feature: values for feature in numeric if (values := likely_codes(rows.x[:, feature]))}
    x = _with_gaps(rows.x, codes, [])
    y = np.where(weighty, rows.y, np.nan)
    if lost := [code for code in likely_codes(y) if not foretold(y == code, x)]:
        codes[TARGET] = lost
    y[np.isin(y, lost)] = np.nan

    wild = {feature: marked for feature in numeric if (marked := wild_values(x[:, feature])).any()}
    wild_y = wild_values(y)
    # A row that is far out in a column and in the target is a large case, and no slip.
    low, high = np.nanquantile(y, _FAR_TARGET, method="nearest")
    large = (wild_y | (y < low) | (y > high)) & np.any(list(wild.values()), axis=0)
    found = {feature: np.flatnonzero(marked & ~large) for feature, marked in ({TARGET: wild_y} | wild).items()}
    kept = np.flatnonzero(~np.isnan(y) & ~(wild_y & ~large))

    numbers = [feature for feature in numeric if is_row_number(x[:, feature])] if x.shape[1] > 1 else []
    unused = [feature for feature in numbers if is_sorted_by(y[kept], x[kept, feature])]
    copies = surplus_copies(x[kept], y[kept], numbers)
    cleaning = Cleaning(found, codes, unused, int(copies.sum()), int((~weighty).sum()), kept[~copies])

    if unused or wild:
        x = x.copy()
        x[:, unused] = np.nan
        for feature in wild:
            x[found[feature], feature] = np.nan
    rows = dataclasses.replace(rows, x=x, weight=np.minimum(rows.weight, most))
    return cleaning, rows if len(cleaning.kept) == len(rows) else rows.take(cleaning.kept)
