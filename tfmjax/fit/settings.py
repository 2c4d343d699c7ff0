"""The settings of a fit that lie outside the recipe."""

import dataclasses
import math
from pathlib import Path
from typing import Literal


@dataclasses.dataclass(frozen=True)
class TableSettings:
    """Which weights to use, and how to read the table.

    Attributes:
        checkpoint: A saved model or a pretraining workdir. By default, the weights in the package.
        bounds: The lowest and highest value that the target can take, such as 0,inf or 0,100.
        text_model: A sentence encoder in ONNX form, as a Hugging Face name or a folder. It embeds text and
            many-valued categories, and is kept only if that lowers CRPS on held-out rows.
        dayfirst: Whether 01/02/2024 is in February. Needed only where no date in a column shows it.
        decimal: The decimal mark in a number such as 1,234. Needed only where no other number shows it.
        progress: Show a progress bar on long fits.
    """

    checkpoint: Path | str | None = None
    bounds: tuple[float | None, ...] | None = None
    text_model: str | None = None
    dayfirst: bool | None = None
    decimal: Literal[".", ","] | None = None
    progress: bool = True

    @property
    def limits(self) -> tuple[float, float]:
        """`bounds`, with infinities for the open ends."""
        try:
            low, high = (None, None) if self.bounds is None else self.bounds
            limits = (-math.inf if low is None else float(low), math.inf if high is None else float(high))
        except (TypeError, ValueError):
            limits = (math.nan, math.nan)
        if not limits[0] < limits[1]:
            raise ValueError(f"bounds must be a low and a higher limit, such as (0, inf), not {self.bounds!r}.")
        return limits
