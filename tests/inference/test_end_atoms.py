import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from tfmjax.inference.end_atoms import knot_factors
from tfmjax.model.targets import Knots


def knots_of(knot, atom):
    share = np.bincount(knot, minlength=5) / len(knot)
    return Knots(np.arange(5.0), share, np.array(atom, float), np.ones(5))


@given(st.integers(0, 2**32 - 1))
def test_where_rows_are_alike_the_floor_and_the_cap_get_their_shares(seed):
    random = np.random.default_rng(seed)
    knot, given_out = random.choice(4, 1000, p=[0.4, 0.2, 0.1, 0.3]), np.r_[random.dirichlet([9] * 4), 0]
    knots = knots_of(knot, [1, 0, 0, 1, 0])
    mended = given_out * knot_factors(knots, knot, random.random(1000), lambda rows: np.tile(given_out, (len(rows), 1)))
    np.testing.assert_allclose(mended[[0, 3]] / mended.sum(), knots.share[[0, 3]], rtol=1e-5)
    assert np.isclose(mended[1] / mended[2], given_out[1] / given_out[2])


def test_a_head_that_is_right_row_by_row_is_left_alone():
    chance = np.random.default_rng(0).permutation(np.linspace(0, 1, 4000))
    knot = 1 * (np.random.default_rng(1).random(4000) < chance)
    probability = np.pad(np.column_stack([1 - chance, chance]), ((0, 0), (0, 3)))
    factors = knot_factors(knots_of(knot, [1, 1, 0, 0, 0]), knot, chance, lambda rows: probability[rows])
    np.testing.assert_allclose(factors, 1, atol=0.03)


def test_without_an_atom_at_an_end_no_row_is_forecast():
    knot = np.arange(100) % 5
    assert (knot_factors(knots_of(knot, [0, 1, 1, 1, 0]), knot, np.zeros(100), None) == 1).all()
