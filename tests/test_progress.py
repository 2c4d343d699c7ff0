import io
import sys

import pytest

from tfmjax.progress import progress_bar

Terminal = type("Terminal", (io.StringIO,), {"isatty": lambda _: True})
Notebook = type("OutStream", (io.StringIO,), {"__module__": "ipykernel.iostream"})


@pytest.mark.parametrize(
    ("stream", "show", "shown"),
    [(Terminal, True, True), (Notebook, True, True), (io.StringIO, True, False), (Terminal, False, False)],
)
def test_bars_appear_only_where_someone_watches(monkeypatch, stream, show, shown):
    monkeypatch.setattr(sys, "stderr", stream())
    assert list(progress_bar(range(3), show=show, desc="Counting")) == [0, 1, 2]
    assert ("Counting" in sys.stderr.getvalue()) == shown
