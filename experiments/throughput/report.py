"""Rows of the benchmark, their targets, and the Markdown that sets them beside the timings."""

import dataclasses
from collections.abc import Callable, Mapping, Sequence

from experiments.throughput.runner import Case, Outcome
from experiments.throughput.timing import Timing

_HEADER = "| Work | Timed | Cold s | Warm s | Peak MB | Its time over ours | Target | Note |\n" + "|---" * 8 + "|"


@dataclasses.dataclass(frozen=True)
class Target:
    """`figure` reads our timing and those of `peers`. It must be at least `limit` or, with `at_most`, no more."""

    text: str
    figure: Callable[[Timing, Sequence[Timing]], float]
    style: str
    limit: float
    at_most: bool = False
    peers: tuple[Case, ...] = ()

    def verdict(self, ours: Timing, outcomes: Mapping[Case, Outcome]) -> str:
        peers = [outcome for peer in self.peers if isinstance(outcome := outcomes[peer], Timing)]
        if self.peers and not peers:
            return f"{self.text}: not judged"
        figure = self.figure(ours, peers)
        met = figure <= self.limit if self.at_most else figure >= self.limit
        partly = f" against {len(peers)} of {len(self.peers)} peers" if met and len(peers) < len(self.peers) else ""
        return f"{self.text}: {self.style.format(figure)}, {'met' if met else '**missed**'}{partly}"


def speed_up(factor: float, *peers: Case) -> Target:
    text = f"{factor:g}x" + " the fastest" * (len(peers) > 1)
    return Target(text, lambda ours, peers: min(p.best for p in peers) / ours.best, "{:.2f}x", factor, peers=peers)


def within(seconds: float) -> Target:
    return Target(f"{seconds:g} s", lambda ours, _: ours.best, "{:.3g} s", seconds, at_most=True)


@dataclasses.dataclass(frozen=True)
class Row:
    """`name` begins with its section, as in bare/2400x8."""

    name: str
    work: str
    ours: Case
    targets: tuple[Target, ...] = ()

    @property
    def cases(self) -> list[Case]:
        return list(dict.fromkeys([self.ours, *(peer for target in self.targets for peer in target.peers)]))


def markdown(rows: Sequence[Row], outcomes: Mapping[Case, Outcome]) -> str:
    """A line for each case. Ratios use warm times, or the only time of a case that ran once."""
    lines = [_HEADER]
    for row in rows:
        ours = outcomes[row.ours]
        for case in row.cases:
            outcome, ratio, verdicts = outcomes[case], "", ""
            if isinstance(ours, Timing) and case is row.ours:
                verdicts = "; ".join(target.verdict(ours, outcomes) for target in row.targets)
            elif isinstance(ours, Timing) and isinstance(outcome, Timing):
                ratio = f"{outcome.best / ours.best:.2f}x"
            *figures, note = _cells(outcome)
            cells = [row.work if case is row.ours else "", case.label, *figures, ratio, verdicts, note]
            lines.append(f"| {' | '.join(cells)} |")
    return "\n".join(lines)


def _cells(outcome: Outcome) -> tuple[str, str, str, str]:
    if isinstance(outcome, str):
        return "", "", "", outcome
    cold, warm = ("ran once" if s is None else f"{float(f'{s:.3g}'):g}" for s in (outcome.cold, outcome.warm))
    memory = f"{outcome.host_bytes / 1e6:,.0f}"
    if outcome.device_bytes:
        memory += f" + {outcome.device_bytes / 1e6:,.0f} on the device"
    notes = outcome.note, "" if outcome.crps is None else f"CRPS {outcome.crps:.4f}"
    return cold, warm, memory, "; ".join(filter(None, notes))
