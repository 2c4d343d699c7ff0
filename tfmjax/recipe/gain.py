"""What a step gained on held-out rows, and whether that could be chance."""

from typing import NamedTuple

import numpy as np

_TO_NARROW = 2


class Gain(NamedTuple):
    share: float  # of the score before the step
    significance: float  # the mean gain, in standard errors

    @classmethod
    def between(cls, before: np.ndarray, after: np.ndarray) -> "Gain":
        """From each row's score before and after."""
        if not before.mean() > 0:
            return cls(0.0, 0.0)
        saved = (before - after) / before.mean()
        return cls(float(saved.mean()), float(saved.mean() * np.sqrt(len(saved)) / (saved.std() + 1e-9)))

    def brake(self, min_significance: float, *, narrows: bool = False) -> str | None:
        """Guards against keeping a step that only fitted the held-out rows' luck.

        A step that `narrows` the intervals needs more evidence: a calm slice is common, and a false calm costs most.
        """
        min_significance *= _TO_NARROW if narrows else 1
        if not self.share > 0:
            return "no gain"
        return "not significant" if self.significance < min_significance else None

    def report(self, brake: str | None) -> dict[str, object]:
        return {"gain": self.share, "significance": self.significance, "kept": brake is None, "brake": brake}
