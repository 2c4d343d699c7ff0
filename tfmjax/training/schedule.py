"""How far a run has come, in steps or in time, and the rates that follow from that."""

import dataclasses

import numpy as np

from tfmjax.training.optimizer import Rates
from tfmjax.training.settings import TrainSettings

SKIP_WINDOW = 1000
_LONGEST_WARMUP = 0.1
_LONGEST_AVERAGE = 0.05
_LEAST_TRAINING = 0.1


@dataclasses.dataclass
class Position:
    """The host's part of the training state.

    Attributes:
        step: Steps taken, skipped ones included.
        seconds: Time spent by this process and those that it resumes, start-up included.
        time_share: The share of the schedule that the clock has used up.
        skipped: Steps skipped for a non-finite gradient.
        recent_skips: The numbers of those among the last `SKIP_WINDOW` steps.
    """

    step: int = 0
    seconds: float = 0.0
    time_share: float = 0.0
    skipped: int = 0
    recent_skips: list[int] = dataclasses.field(default_factory=list)

    def record_skip(self, step: int) -> None:
        self.skipped += 1
        self.recent_skips = [*(earlier for earlier in self.recent_skips if earlier > step - SKIP_WINDOW), step]


class Budget:
    """Stretches what is left of the schedule over what is left of `max_minutes` once start-up is over."""

    def __init__(self, max_minutes: float | None, position: Position) -> None:
        self._seconds, self._share = position.seconds, position.time_share
        self._span = np.inf
        if max_minutes is not None:
            # A slow compilation must not leave a run with no training at all.
            least = _LEAST_TRAINING * (1 - self._share) * 60 * max_minutes
            self._span = max(60 * max_minutes - self._seconds, least)

    def time_share(self, seconds: float) -> float:
        used = (seconds - self._seconds) / self._span
        return 1.0 if used >= 1 else self._share + (1 - self._share) * used


def progress(settings: TrainSettings, position: Position, *, ahead: float = 0.0) -> float:
    """From 0 to 1, by steps or by time, whichever is further on."""
    return max((position.step + ahead) / (settings.steps or np.inf), position.time_share)


def rates(settings: TrainSettings, position: Position) -> Rates:
    """The rates of the next step: warm-up, a flat stretch, then linear decay to zero."""
    # Taken at the step's middle, so that neither the first step nor the last has a rate of zero.
    done = progress(settings, position, ahead=0.5)
    warmup = max((position.step + 1) / max(settings.warmup_steps, 1), done / _LONGEST_WARMUP)
    decay = (1 - done) / settings.decay_share if settings.decay_share else 1.0
    # The memory grows with the run, so that the average of a short run has forgotten its random start.
    memory = min(1 + _LONGEST_AVERAGE * position.step, settings.average_steps)
    return Rates(
        learning_rate=np.float32(settings.learning_rate * min(warmup, 1.0, decay)),
        weight_decay=np.float32(settings.weight_decay),
        l2_penalty=np.float32(0.0 if settings.init_from is None else settings.l2_penalty),
        clip_norm=np.float32(settings.clip_norm),
        average_weight=np.float32(1 / memory),
    )
