import numpy as np
import pandas as pd

from tfmjax.benchmark.label_codes import Decoder, encode


def test_levels_get_sorted_codes_and_gaps_get_the_training_median():
    frame = pd.DataFrame({"word": ["c", "b", None], "n": [1, 5, np.nan]})
    train, queries = encode(frame, pd.DataFrame({"word": ["a", "c"], "n": [np.nan, 100]}))
    np.testing.assert_array_equal(pd.concat([train, queries]), [[2, 1], [1, 5], [-1, 3], [0, 3], [2, 100]])


def test_codes_become_categories_again_and_counts_stay_numbers():
    frame = pd.DataFrame({"word": ["c", "b", None, "c"], "count": [0, 1, 2, 1]})
    train, queries = encode(frame, frame[::-1])
    decoded = Decoder(train)(queries)
    assert decoded["word"].dtype == "category"
    assert list(pd.factorize(decoded["word"])[0]) == [0, -1, 1, 0]
    assert list(decoded["count"]) == [1, 2, 1, 0]


def test_imputed_gaps_reopen_and_real_piles_stay():
    rng = np.random.default_rng(0)
    x = rng.normal(size=400)
    frame = pd.DataFrame(
        {
            "gappy": np.where(rng.random(400) < 0.2, np.nan, x),
            "amount": np.maximum(x - 0.5, 0),
            "rating": rng.choice([1.0, 2, 3], 400, p=[0.1, 0.8, 0.1]),
            "rounded": x.round(1),
        }
    )
    train, queries = encode(frame[:300], frame[300:])
    decode = Decoder(train)
    pd.testing.assert_frame_equal(pd.concat([decode(train), decode(queries)], ignore_index=True), frame)
