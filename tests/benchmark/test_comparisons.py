import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tfmjax.benchmark.comparisons import head_to_head, holm, standings


def test_holm_matches_a_worked_example():
    np.testing.assert_allclose(holm([0.01, 0.04, 0.03, 0.005]), [0.03, 0.06, 0.06, 0.02])
    np.testing.assert_allclose(holm([0.01, 0.2], family=10), [0.1, 1])


def test_one_disaster_moves_neither_the_median_nor_the_trimmed_mean():
    table = standings(pd.DataFrame({"steady": [1.1] * 9 + [1], "sharp": [1.0] * 9 + [1000]}))
    assert list(table.index) == ["sharp", "steady"]
    np.testing.assert_allclose(table, [[1, 1.1, 1, 9], [1.1, 1.9, 1.1, 1]])


def test_six_wins_of_six_have_the_exact_p_value_and_a_clipped_ratio():
    ratios = np.array([0.9, 0.8, 0.7, 0.6, 0.55, 0.001])
    pairs = head_to_head(pd.DataFrame({"good": ratios, "middling": 1.0, "poor": 1 / ratios}))
    first = pairs.iloc[0]
    assert list(first[["model", "rival", "wins", "ties", "losses"]]) == ["good", "middling", 6, 0, 0]
    assert first["ratio"] == pytest.approx((0.9 * 0.8 * 0.7 * 0.6 * 0.55 * 0.5) ** (1 / 6))
    assert (first["p"], first["p_holm"]) == pytest.approx((2 / 2**6, 3 * 2 / 2**6))


@settings(max_examples=15)
@given(st.lists(st.tuples(*[st.sampled_from([0.0, 1.0, 1.5, 7.0])] * 2, st.integers(-30, 30)), min_size=1, max_size=5))
def test_comparisons_are_finite_and_ignore_units_even_with_ties_and_zeros(tables):
    scores = pd.DataFrame([table[:2] for table in tables], columns=["a", "b"])
    rescaled = scores.mul([2.0 ** table[2] for table in tables], axis=0)
    for compare in (standings, head_to_head):
        pd.testing.assert_frame_equal(compare(scores), compare(rescaled))
        assert np.isfinite(compare(scores).select_dtypes("number")).all(axis=None)
