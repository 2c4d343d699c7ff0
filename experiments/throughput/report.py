"""Rows of the benchmark, and the Markdown that sets them beside the timings."""

import dataclasses
from collections.abc import Mapping, Sequence

from experiments.throughput.runner import Case, Outcome
from experiments.throughput.timing import Timing

_HEADER = "| Work | Timed | Cold s | Warm s | Peak MB | Its time over ours | Note |\n" + "|---" * 7 + "|"


@dataclasses.dataclass(frozen=True)
class Row:
    """`name` begins with its section, as in bare/2400x8."""

    name: str
    work: str
    ours: Case
    peers: tuple[Case, ...] = ()

    @property
    def cases(self) -> list[Case]:
        return [self.ours, *self.peers]


def markdown(rows: Sequence[Row], outcomes: Mapping[Case, Outcome]) -> str:
    """A line for each case. Ratios use warm times, or the only time of a case that ran once."""
    lines = [_HEADER]
    for row in rows:
        ours = outcomes[row.ours]
        for case in row.cases:
            outcome, ratio = outcomes[case], ""
            if case is not row.ours and isinstance(ours, Timing) and isinstance(outcome, Timing):
                ratio = f"{outcome.best / ours.best:.2f}x"
            *figures, note = _cells(outcome)
            cells = [row.work if case is row.ours else "", case.label, *figures, ratio, note]
            lines.append(f"| {' | '.join(cells)} |")
    return "\n".join(lines)


def _cells(outcome: Outcome) -> tuple[str, str, str, str]:
    if isinstance(outcome, str):
        return "", "", "", outcome
    cold, warm = ("ran once" if s is None else f"{float(f'{s:.3g}'):g}" for s in (outcome.cold, outcome.warm))
    memory = f"{outcome.host_bytes / 1e6:,.0f}"
    if outcome.device_bytes:
        memory += f" + {outcome.device_bytes / 1e6:,.0f} on the device"
    crps = "" if outcome.crps is None else f"CRPS {outcome.crps:.4f}"
    compiling = "" if outcome.compiling is None else f"{outcome.compiling / outcome.cold:.0%} of it compiling"
    return cold, warm, memory, "; ".join(filter(None, (outcome.note, crps, compiling)))
