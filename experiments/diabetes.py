"""Scores a checkpoint on scikit-learn's diabetes table, beside the shipped weights and a feature-blind forecast.

    python -m experiments.diabetes WORKDIR

Each of five folds is forecast by the bare model, so that the scores are those of the weights.
"""

from collections.abc import Sequence

import numpy as np
from sklearn.datasets import load_diabetes
from sklearn.model_selection import KFold

from tfmjax import TFMRegressor, scores
from tfmjax.cli import command


def main(argv: Sequence[str]) -> None:
    if len(argv) != 2 or argv[1].startswith("-"):
        raise SystemExit(__doc__)
    x, y = load_diabetes(return_X_y=True)
    checkpoints = {argv[1]: argv[1], "shipped weights": None}
    forecasts = {name: np.empty((len(y), len(scores.LEVELS))) for name in [*checkpoints, "feature-blind"]}
    for train, test in KFold(5, shuffle=True, random_state=42).split(x):
        forecasts["feature-blind"][test] = np.quantile(y[train], scores.LEVELS)
        for name, checkpoint in checkpoints.items():
            model = TFMRegressor(checkpoint=checkpoint, recipe=False).fit(x[train], y[train])
            forecasts[name][test] = model.predict_quantiles(x[test])

    width = max(map(len, forecasts))
    print(f"diabetes, {len(y)} rows, five folds (lower scores are better)")
    print(f"{'':{width}}  {'CRPS':>7}  {'CRLS':>7}  90% coverage")
    for name, quantiles in forecasts.items():
        low, high = quantiles[:, np.searchsorted(scores.LEVELS, [0.05, 0.95])].T
        crps, crls = scores.crps(quantiles, y).mean(), scores.crls(quantiles, y).mean()
        print(f"{name:{width}}  {crps:7.2f}  {crls:7.2f}  {np.mean((low <= y) & (y <= high)):12.3f}")


if __name__ == "__main__":
    command.run(main)
