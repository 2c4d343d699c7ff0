"""Joint draws and totals."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats

from tfmjax import TFMRegressor
from tfmjax.fit import joint


def test_joint_draws_keep_each_rows_own_distribution(plain):
    draws, forecast = (
        plain.model.sample_joint(plain.new_x[:20], 2000, random_state=0),
        plain.model.predict_distribution(plain.new_x[:20]),
    )
    assert draws.shape == (2000, 20)
    assert min(stats.kstest(levels, "uniform").pvalue for levels in forecast.cdf(draws.T)) > 1e-4
    assert_array_equal(draws, plain.model.sample_joint(plain.new_x[:20], 2000, random_state=0))


def test_a_total_is_somewhat_more_uncertain_than_a_linear_regressions(bare):
    random = np.random.default_rng(0)
    x = random.normal(size=(2200, 2))
    total = bare(x[:200], x[:200] @ [1, -1] + random.normal(size=200)).predict_total(x[200:])
    # The 2,000 rows' own noise, and 2,000 times the error of a mean of 200 rows.
    assert 1 < total.std()[0] / np.sqrt(2000 + 2000**2 / 200) < 1.7


def test_totals_by_label_are_sorted_and_add_up(plain):
    labels = np.array(["b", "a", "c"])[np.arange(300) % 3]
    totals, means = plain.model.predict_total(plain.new_x, by=labels), plain.model.predict(plain.new_x)
    assert totals.labels.tolist() == ["a", "b", "c"]
    assert_allclose(totals.mean(), pd.Series(means).groupby(labels).sum(), atol=0.1 * totals.std().min())
    one = plain.model.predict_total(plain.new_x[:1])
    assert one.labels is None
    assert_allclose(one.ppf([0.1, 0.5, 0.9]), plain.q[:1, [99, 499, 899]], atol=0.06)


def panel(role, labels, seed):
    """Half of the variance about the features' part is shared by all rows of one label."""
    random = np.random.default_rng(seed)
    frame = pd.DataFrame({role: np.repeat(labels, 10), "x": random.normal(size=10 * len(labels))})
    return frame, frame["x"] + np.repeat(random.normal(size=len(labels)), 10) + random.normal(size=len(frame))


@pytest.mark.parametrize(("role", "labels"), [("groups", np.arange(140).astype(str)), ("time", np.arange(140))])
def test_a_total_carries_what_a_new_group_or_time_shares(role, labels):
    labels = np.char.add("shop ", labels) if role == "groups" else labels
    (frame, y), (new, new_y) = panel(role, labels[:50], 0), panel(role, labels[50:], 1)
    totals = TFMRegressor(views=1).fit(frame, y, **{role: role}).predict_total(new, by=role)
    low, high = totals.ppf([0.05, 0.95]).T
    assert new_y.groupby(new[role]).sum().between(low, high).mean() >= 0.8
    assert 0.7 < np.median(totals.std()) / np.sqrt(10**2 + 10) < 1.6


def test_groups_or_times_that_the_columns_do_not_hold_are_asked_for(plain):
    for role in ("groups", "time"):
        model = TFMRegressor(recipe=False).fit(plain.x, plain.y, **{role: np.arange(200) // 5})
        with pytest.raises(ValueError, match=f"pass {role}="):
            model.predict_total(plain.new_x)
        assert len(model.predict_total(plain.new_x[:9], **{role: np.arange(9)})) == 1
        with pytest.raises(ValueError, match="the fit had none"):
            plain.model.sample_joint(plain.new_x, **{role: np.arange(300)})


def test_too_many_or_no_draws_are_refused(plain):
    with pytest.raises(ValueError, match="limit"):
        plain.model.sample_joint(plain.new_x, joint.MOST_DRAWN)
    with pytest.raises(ValueError, match="n must be"):
        plain.model.sample_joint(plain.new_x, 0)
