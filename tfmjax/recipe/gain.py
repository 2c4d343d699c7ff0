"""What a step gained on held-out rows, and whether that could be chance."""

from typing import Any, NamedTuple

import numpy as np

from tfmjax.scores import coverage_90

_TO_NARROW = 2
_SOUND_COVERAGE, _MOST_MEAN_COST = 0.85, 0.01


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


def squared_error(quantiles: Any, y: Any) -> Any:
    return (quantiles.mean(axis=-1) - y) ** 2


def mean_brake(before: np.ndarray, after: np.ndarray, y: np.ndarray, min_significance: float) -> str | None:
    """Guards against a step that moves a skewed forecast's mean away, unless the intervals were too narrow to leave."""
    covered = coverage_90(before, y)
    gain = Gain.between(squared_error(before, y), squared_error(after, y))
    return (
        "biases the mean" if min_significance and covered > _SOUND_COVERAGE and gain.share < -_MOST_MEAN_COST else None
    )
