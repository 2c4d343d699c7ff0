import numpy as np
import pytest
from scipy.special import ndtri

from tfmjax.inference import TrainingRows
from tfmjax.recipe import RecipeSettings
from tfmjax.recipe.recentre import NeighbourIndex, Recentring, choose_recentring
from tfmjax.scores import LEVELS

FORECASTS = np.tile(ndtri(LEVELS), (300, 1))


def index_of(x, y, categorical=False, weight=1.0):
    x, y = np.asarray(x, float), np.asarray(y, float)
    return NeighbourIndex(TrainingRows(x, np.broadcast_to(categorical, x.shape[1]), y, weight * np.ones(len(y))))


def table_with_near_copies(share, *, same_target=True):
    """Pure noise, but that a share of the held-out rows are training rows with a little jitter."""
    random = np.random.default_rng(0)
    (x, held_x), (y, held_y) = random.normal(size=(2, 300, 8)), random.normal(size=(2, 300))
    copied = np.arange(300) < share * 300
    held_x[copied] = x[copied] + 1e-4 * held_x[copied]
    return np.where(copied & same_target, y, held_y), index_of(x, y).nearest(held_x)


def test_a_few_near_copies_pull_their_forecasts_and_no_others(pinball):
    y, neighbours = table_with_near_copies(0.25)
    chosen, report = choose_recentring(FORECASTS, y, neighbours, RecipeSettings())
    assert chosen == Recentring(radius=0.01, pull=1) and report["kept"] and report["close_rows"] == 75
    shifts = np.where(np.arange(300) < 75, y, 0)
    np.testing.assert_allclose(chosen.shifts(FORECASTS, neighbours), shifts)
    after, before = pinball(FORECASTS + shifts[:, None], y)[0], pinball(FORECASTS, y)[0]
    assert report["gain"] == pytest.approx(1 - after.sum() / before.sum())


def test_the_overfit_brake_reverts_a_gain_that_leaked_and_would_lose_on_new_rows(pinball):
    y, neighbours = table_with_near_copies(1)
    chosen, report = choose_recentring(FORECASTS, y, neighbours, RecipeSettings())
    assert chosen == Recentring() and report["brake"] == "overfit" and report["gain"] > 0.5

    unbraked, _ = choose_recentring(FORECASTS, y, neighbours, RecipeSettings(max_validation_gain=1))
    new_y, neighbours = table_with_near_copies(1, same_target=False)
    pulled = FORECASTS + unbraked.shifts(FORECASTS, neighbours)[:, None]
    assert pinball(pulled, new_y)[0].mean() > 1.3 * pinball(FORECASTS, new_y)[0].mean()


@pytest.mark.parametrize("share", [0, 1])
def test_neighbours_that_are_far_or_know_nothing_are_ignored(share):
    y, neighbours = table_with_near_copies(share, same_target=False)
    chosen, report = choose_recentring(FORECASTS, y, neighbours, RecipeSettings(min_significance=0))
    assert chosen == Recentring() and report["brake"] == "no gain"


@pytest.mark.parametrize("seed", range(3))
def test_neighbours_do_not_depend_on_units_offsets_or_order(seed):
    random = np.random.default_rng(seed)
    x, y = random.normal(size=(101, 3)), random.normal(size=101)
    queries = x + random.uniform(0, 0.3, (101, 1)) * random.normal(size=(101, 3))
    unit, offset, order = np.array([1e-100, 7, 1e100]), np.array([0, 1e6, -1e100]), random.permutation(101)
    plain = index_of(x, y).nearest(queries)
    assert 10 < np.isfinite(plain.distance).sum() < 90
    moved = index_of((unit * x + offset)[order], y[order]).nearest(unit * queries + offset)
    np.testing.assert_allclose(moved, plain, rtol=1e-6)


def test_neighbouring_codes_are_different_categories():
    x = np.column_stack([np.r_[0:200:2, np.nan], np.arange(101)])
    queries = np.array([[100, 50.1], [101, 50], [np.nan, 100], [-1, 100], [np.nan, 50]])
    found = index_of(x, np.arange(101), [True, False]).nearest(queries)
    assert np.isfinite(found.distance).tolist() == [True, False, True, False, False]
    assert found.y[[0, 2]].tolist() == [50, 100]


def test_equal_rows_offer_their_weighted_mean():
    index = index_of([[0], [0], [5], [9]], [1, 5, 7, 8], weight=np.array([3.0, 1, 1, 1]))
    assert index.nearest(np.array([[0.01]])).y == pytest.approx([2])
