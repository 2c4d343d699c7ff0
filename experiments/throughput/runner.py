"""Runs cases, each in a new process, and keeps their timings in a workdir."""

import dataclasses
import hashlib
import importlib.util
import json
import multiprocessing
import os
import pkgutil
import sys
import time
from collections.abc import Iterable
from pathlib import Path

from experiments.throughput.timing import Timing, with_memory
from tfmjax.atomic import replacing

FORMAT_VERSION = 1


@dataclasses.dataclass(frozen=True)
class Case:
    """One call of `function`, which returns a `Timing`.

    The function is named, as package.module:name, so that the parent never imports JAX. A parent that held the
    accelerator would leave its children no memory, and on Linux its own size would count as their peak.
    """

    label: str
    function: str
    arguments: tuple[str | float | None, ...] = ()
    needs: tuple[str, ...] = ()
    skipped: str = ""
    own_process: bool = True

    def file(self, workdir: Path) -> Path:
        digest = hashlib.sha256(json.dumps([FORMAT_VERSION, self.function, self.arguments, self.own_process]).encode())
        return workdir / f"{digest.hexdigest()[:16]}.json"


# A timing, or the reason that there is none.
Outcome = Timing | str


def run(cases: Iterable[Case], workdir: Path, seconds: float | None = None) -> dict[Case, Outcome]:
    """Times the cases that `workdir` lacks. One that is still running after `seconds` in all is stopped."""
    workdir.mkdir(parents=True, exist_ok=True)
    deadline = None if seconds is None else time.monotonic() + seconds
    outcomes: dict[Case, Outcome] = {}
    # Those that share this process go last, since it then holds the accelerator.
    for case in sorted(dict.fromkeys(cases), key=lambda case: not case.own_process):
        file = case.file(workdir)
        reason = None if file.exists() else _attempt(case, file, deadline)
        outcomes[case] = reason or Timing(**json.loads(file.read_text(encoding="utf-8"))["timing"])
    return outcomes


def _attempt(case: Case, file: Path, deadline: float | None) -> str | None:
    missing = [name for name in case.needs if importlib.util.find_spec(name) is None]
    if case.skipped or missing:
        return f"skipped: {case.skipped or f'{missing[0]} is not installed'}"
    left = None if deadline is None else deadline - time.monotonic()
    if left is not None and left <= 0:
        return "not run: out of time"
    print(f"Timing {case.function.partition(':')[2]}{case.arguments}", file=sys.stderr, flush=True)
    if not case.own_process:
        _record(case, file)
        return None
    process = multiprocessing.get_context("spawn").Process(target=_record_cold, args=(case, file))
    process.start()
    try:
        process.join(left)
        status = process.exitcode
    finally:
        process.kill()
        process.join()
    if status is None:
        return "not run: out of time"
    return f"failed with status {status}" if status else None


def _record_cold(case: Case, file: Path) -> None:
    os.environ.update(JAX_ENABLE_COMPILATION_CACHE="false", TFMJAX_CACHE_DIR="off")
    _record(case, file)


def _record(case: Case, file: Path) -> None:
    timing = with_memory(pkgutil.resolve_name(case.function)(*case.arguments))
    record = {"format_version": FORMAT_VERSION, "case": vars(case), "timing": vars(timing)}
    with replacing(file) as new:
        new.write_text(json.dumps(record, indent=1), encoding="utf-8")
