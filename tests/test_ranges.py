import math
import re
import types

import numpy as np
import pytest

from tfmjax.ranges import Range, check_ranges


@pytest.mark.parametrize(
    ("allowed", "inside", "outside", "words"),
    [
        (Range(0, 1), [0, 1, np.float32(0.5)], [-1e-9, 1.01, math.nan, None, "0.5", [0]], "a number from 0 to 1"),
        (Range(1, 16, whole=True), [1, np.int64(16)], [0, 17, 2.0, 10**400], "a whole number from 1 to 16"),
        (Range(1, whole=True, optional=True), [None, 10**400], [0, math.inf], "a whole number from 1 up"),
        (Range(0, above=True), [1e-300, 1e300], [0, math.inf, math.nan], "a finite number above 0"),
        (Range(0, 1, above=True), [1], [0, 2], "a number above 0 and up to 1"),
    ],
)
def test_a_value_outside_its_range_is_refused_by_name(allowed, inside, outside, words):
    for value in inside:
        check_ranges(types.SimpleNamespace(rate=value), rate=allowed)
    for value in outside:
        with pytest.raises(ValueError, match=re.escape(f"rate must be {words}, not {value!r}.")):
            check_ranges(types.SimpleNamespace(rate=value), rate=allowed)
