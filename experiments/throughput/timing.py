"""What one case measures, and the clock that measures it."""

import dataclasses
import resource
import sys
import time
from collections.abc import Callable
from typing import Self

STEPS = 10  # of pretraining
_WARM_SECONDS = 1.0


@dataclasses.dataclass(frozen=True)
class Timing:
    """`cold` is the first call in a process, imports aside. `warm` is the best later call, if there was one."""

    cold: float
    warm: float | None = None
    note: str = ""
    crps: float | None = None
    compiling: float | None = None
    host_bytes: int = 0
    device_bytes: int = 0
    device: str = ""

    @property
    def best(self) -> float:
        return self.cold if self.warm is None else self.warm

    def scaled_up(self, fraction: float, of: str) -> Self:
        """An estimate for all the work, of which `fraction` was timed. Only the first call's excess is paid once."""
        if fraction == 1:
            return self
        rest, note = self.best * (1 / fraction - 1), f"scaled up from {fraction:.1%} of the {of}"
        return dataclasses.replace(self, cold=self.cold + rest, warm=self.warm and self.warm + rest, note=note)


def clock(call: Callable[[], object], *, once_past: float = float("inf")) -> Timing:
    """Repeats `call` for a second, unless its first run took more than `once_past` seconds."""
    seconds = [seconds_of(call)]
    while seconds[0] <= once_past and sum(seconds[1:]) < _WARM_SECONDS:
        seconds.append(seconds_of(call))
    return Timing(seconds[0], min(seconds[1:], default=None))


def seconds_of(call: Callable[[], object]) -> float:
    start = time.perf_counter()
    call()
    return time.perf_counter() - start


def with_memory(timing: Timing) -> Timing:
    """Adds the peak memory of this process or its largest child, and of JAX's device if the case used JAX."""
    peak = max(resource.getrusage(who).ru_maxrss for who in (resource.RUSAGE_SELF, resource.RUSAGE_CHILDREN))
    timing = dataclasses.replace(timing, host_bytes=peak * (1 if sys.platform == "darwin" else 1024))
    if (jax := sys.modules.get("jax")) is None:
        return timing
    device = jax.devices()[0]
    used = (device.memory_stats() or {}).get("peak_bytes_in_use", 0)
    return dataclasses.replace(timing, device_bytes=used, device=f"jax {jax.__version__} on {device.device_kind}")
