"""One case of the scores' own benchmark, as a case of this one."""

from experiments.throughput import scores
from experiments.throughput.timing import Timing


def measure(library: str, work: str, rows: int) -> Timing:
    timing = scores._measure(scores.Case(library, work), rows)
    return Timing(timing.cold_seconds, timing.warm_seconds)
