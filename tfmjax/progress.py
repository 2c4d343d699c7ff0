"""Progress bars that appear on a terminal or in a notebook, and stay out of logs and pipes."""

import sys
from collections.abc import Iterable
from typing import Any

from tqdm import tqdm


def progress_bar(iterable: Iterable[Any] | None = None, *, show: bool = True, **options: Any) -> tqdm:
    """A `tqdm` bar on standard error, which takes tqdm's `options`."""
    return tqdm(iterable, disable=not (show and _is_watched()), **options)


def _is_watched() -> bool:
    # A notebook's kernel, in Jupyter, Colab or an editor, puts a stream of its own in place of standard error.
    in_notebook = type(sys.stderr).__module__.startswith(("ipykernel", "marimo"))
    return in_notebook or (sys.stderr is not None and sys.stderr.isatty())
