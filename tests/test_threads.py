import threading

import numpy as np
from hypothesis import given
from hypothesis import strategies as st
from threadpoolctl import threadpool_info, threadpool_limits

from tfmjax.inference.blocks import in_blocks
from tfmjax.threads import concurrently, single_threaded_blas


def blas_threads():
    return {library["num_threads"] for library in threadpool_info() if library["user_api"] == "blas"}


def test_overlapping_fits_leave_blas_as_it_was():
    with single_threaded_blas():
        pass  # It loads the libraries.
    with threadpool_limits(2, "blas"):
        before, first, second = blas_threads(), single_threaded_blas(), single_threaded_blas()
        first.__enter__(), second.__enter__()
        first.__exit__(None, None, None)
        assert blas_threads() == {1}
        second.__exit__(None, None, None)
        assert blas_threads() == before


def test_pools_do_not_nest():
    def inner(_):
        return {threading.get_ident()} == set(concurrently(lambda _: threading.get_ident(), range(4)))

    assert concurrently(inner, range(3)) == [True] * 3


@given(st.integers(0, 50), st.integers(1, 20), st.booleans())
def test_padded_blocks_join_up_to_the_whole(rows, size, threads):
    x = np.arange(rows + size)
    joined = in_blocks(lambda block: {"a": 2 * x[block.start : block.start + size]}, rows, size, threads=threads)
    assert joined["a"].tolist() == list(range(0, 2 * rows, 2))
