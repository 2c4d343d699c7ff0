import numpy as np
import pytest
from scipy.special import logit

from tfmjax.recipe.atoms import choose_atom_shifts
from tfmjax.scores import LEVELS


def hurdle(chance, side):
    """Zero, or else uniform between 5 and 6."""
    return (side * np.where(1 - chance < LEVELS, 6 - (1 - LEVELS) / chance, 0))[::side]


@pytest.mark.parametrize("side", [1, -1])
@pytest.mark.parametrize(("forecast", "true"), [(0.05, 0.2), (0.5, 0.3)])
def test_an_atom_gets_its_observed_probability_and_the_rest_keep_their_shape(side, forecast, true):
    quantiles, y = np.tile(hurdle(forecast, side), (999, 1)), hurdle(true, side)
    [shift] = choose_atom_shifts(quantiles, y, 1)
    assert shift.shift == pytest.approx(logit(true) - logit(forecast), abs=0.03)
    moved = shift.apply(quantiles[:1])[0]
    assert (np.diff(moved) >= 0).all() and np.mean(np.abs(moved - y) > 0.03) < 0.005


def test_a_difference_that_chance_explains_moves_nothing():
    assert choose_atom_shifts(np.tile(hurdle(0.21, 1), (999, 1)), hurdle(0.2, 1), 0.2) == ()
