"""Explanations and embeddings."""

import itertools
import warnings

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from sklearn.linear_model import RidgeCV

from tfmjax.fit.shapley import shapley_values

with warnings.catch_warnings():
    warnings.simplefilter("ignore")  # It sets up its colours in ways that Matplotlib deprecates.
    import shap


@pytest.mark.parametrize("seed", range(3))
def test_shapley_values_are_exact_for_interactions_of_two_columns(seed):
    random = np.random.default_rng(seed)
    weights, x, background = random.normal(size=(4, 4)), random.normal(size=(1, 4)), random.normal(size=(9, 4))
    columns = np.array([[1, 0, 0, 0], [0, 1, 1, 0], [0, 0, 0, 0], [0, 0, 0, 1]], bool)

    def model(rows):
        return (np.sin(rows) @ weights * rows).sum(axis=1)

    wanted = np.zeros(4)
    for order in itertools.permutations(range(4)):
        worth = [model(np.where(columns[list(order[:n])].any(axis=0), x, background)).mean() for n in range(5)]
        wanted[list(order)] += np.diff(worth) / 24
    assert_allclose(shapley_values(model, x, background, columns, seed)[0][0], wanted, atol=1e-10)


@pytest.mark.parametrize("quantile", [None, 0.9])
def test_contributions_by_the_users_columns_add_up_to_the_forecast(bare, quantile):
    random = np.random.default_rng(0)
    frame = pd.DataFrame({"idle": random.normal(size=150), "town": random.choice(["a", "b"], 150)})
    frame["day"] = pd.Timestamp("2020-01-01") + pd.to_timedelta(random.integers(900, size=150), "D")
    model = bare(frame, 4.0 * (frame["town"] == "a") + 0.2 * random.normal(size=150))
    found = model.explain(frame[:3], quantile)
    assert isinstance(found, shap.Explanation) and found.feature_names == ["idle", "town", "day"]
    assert_allclose(found.base_values + found.values.sum(axis=1), model.predict(frame[:3], quantile), atol=1e-6)
    assert (np.abs(found.values).argmax(axis=1) == 1).all()
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        labels = [
            label.get_text() for label in shap.plots.waterfall(found[0], show=False).figure.axes[0].get_yticklabels()
        ]
    assert f"{frame['town'][0]} = town" in labels


def test_embeddings_of_training_rows_serve_for_new_ones(plain):
    known, new = plain.model.embed(plain.x), plain.model.embed(plain.new_x)
    assert new.shape == (300, 160)
    assert RidgeCV([10, 100, 1000]).fit(known, plain.y).score(new, plain.new_y) > 0.85
