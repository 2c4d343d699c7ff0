import json

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tfmjax.recipe import RecipeSettings
from tfmjax.recipe.corrections import Corrections, HeldOut, choose_corrections
from tfmjax.recipe.recentre import Neighbours

NO_ATOMS = np.empty(0)


@pytest.fixture(scope="module")
def flawed(normal_forecasts):
    """Forecasts that are too narrow and miss a skew, for rows of which a fifth have a telling neighbour."""

    def make(seed):
        random = np.random.default_rng(seed)
        quantiles, y = normal_forecasts(2 * random.gumbel(size=500), seed + 1)
        return HeldOut(
            quantiles, y, Neighbours(np.where(np.arange(500) < 100, 0.0, np.inf), y + random.normal(size=500))
        )

    return make


def test_the_steps_together_mend_coverage_and_scores_on_new_rows(flawed, pinball):
    chosen, report = choose_corrections(flawed(0), NO_ATOMS, RecipeSettings())
    assert [step["kept"] for step in json.loads(json.dumps(report, allow_nan=False)).values()] == [True] * 3
    new = flawed(10)
    mended = chosen.apply(new.quantiles, NO_ATOMS, new.neighbours)
    assert (np.diff(mended) >= 0).all()
    assert np.mean((mended[:, 49] <= new.y) & (new.y <= mended[:, 949])) == pytest.approx(0.9, abs=0.035)
    assert (pinball(mended, new.y).sum(axis=1) < 0.85 * pinball(new.quantiles, new.y).sum(axis=1)).all()


@settings(max_examples=4)
@given(power=st.integers(-200, 200), offset=st.floats(-1e6, 1e6))
def test_units_and_offsets_of_the_target_do_not_matter(flawed, power, offset):
    def convert(values):
        return (values + offset) * 10.0**power

    held = flawed(0)
    converted = HeldOut(
        convert(held.quantiles), convert(held.y), held.neighbours._replace(y=convert(held.neighbours.y))
    )
    plain, other = (choose_corrections(rows, NO_ATOMS, RecipeSettings())[0] for rows in (held, converted))
    assert (other.recentring, other.spread) == (plain.recentring, plain.spread)
    np.testing.assert_allclose(other.levels, plain.levels, atol=1e-6)


def test_steps_that_are_turned_off_change_nothing_and_say_so(flawed):
    held, off = flawed(0), RecipeSettings(recentre=False, recalibrate=False, spread_min=1, spread_max=1)
    chosen, report = choose_corrections(held, NO_ATOMS, off)
    assert chosen == Corrections() and not chosen.active
    assert report["recentre"]["skipped"] == report["recalibrate"]["skipped"] == "turned off"
    np.testing.assert_array_equal(chosen.apply(held.quantiles, NO_ATOMS, held.neighbours), held.quantiles)
