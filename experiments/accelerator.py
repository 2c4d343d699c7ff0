"""Check the kernels, take the timings and pretrain on this machine's accelerator, within ten minutes.

    python -m experiments.accelerator --workdir=DIR [-- PRETRAINING FLAGS]

The same command resumes: finished checks and timings are kept, and pretraining goes on from its last checkpoint.
On a CPU it rehearses the same steps with the tiny model.
"""

import dataclasses
import os
import subprocess
import sys
import time
from collections.abc import Sequence
from pathlib import Path

from absl.flags import FlagValues

from tfmjax.cli import flags

_CLONE = Path(__file__).parents[1]
_SECONDS = 600
# XLA would otherwise spend most of the time tuning matrix products.
_QUICK_COMPILATION = "--xla_gpu_enable_triton_gemm=false --xla_gpu_autotune_level=0"


@dataclasses.dataclass(frozen=True)
class Visit:
    """Where the results go, and which weights are timed.

    Attributes:
        workdir: The folder for the timings, the pretraining run and the compilation cache.
        checkpoint: A saved model or a pretraining workdir to time. By default, the weights in the package.
    """

    workdir: Path = Path("out/accelerator")
    checkpoint: Path | None = None


@dataclasses.dataclass(frozen=True)
class Stage:
    """`python -m` with `arguments`, stopped after `seconds`."""

    name: str
    arguments: Sequence[str]
    seconds: float


def stages(visit: Visit, platform: str, pretraining_flags: Sequence[str]) -> list[Stage]:
    suite, backend = _CLONE / "tests" / "kernels" / "test_operation.py", "xla" if platform == "cpu" else platform
    timings = ["--only=accelerator", f"--workdir={visit.workdir / 'throughput'}", f"--checkpoint={visit.checkpoint}"]
    run = ["--preset=h100", "--max_minutes=6", "--checkpoint_minutes=1"]
    if platform == "cpu":
        run = ["--preset=quick", "--size=tiny", "--max_minutes=1"]
    run += [f"--workdir={visit.workdir / 'pretraining'}", *pretraining_flags]
    return [
        Stage("kernels", ["pytest", "-q", str(suite), "-k", f"{backend} and not interpret"], 90),
        Stage("timings", ["experiments.throughput", *timings], 120),
        Stage("pretraining", ["experiments.pretrain", *run], _SECONDS),
    ]


def run_stages(stages: Sequence[Stage], workdir: Path, deadline: float) -> dict[str, str]:
    """Each has a process of its own, and so the whole device. One that fails does not cost the others their turn."""
    workdir.mkdir(parents=True, exist_ok=True)
    defaults = {"XLA_FLAGS": _QUICK_COMPILATION, "JAX_COMPILATION_CACHE_DIR": str(workdir.resolve() / "cache")}
    verdicts = {}
    for stage in stages:
        command, finished = [sys.executable, "-m", *stage.arguments], workdir / f"{stage.name}.finished"
        if finished.exists() and finished.read_text(encoding="utf-8") == " ".join(stage.arguments):
            verdicts[stage.name] = "finished earlier"
            continue
        try:
            seconds = min(stage.seconds, deadline - time.monotonic())
            subprocess.run(command, env=defaults | dict(os.environ), timeout=seconds, check=True)
        except subprocess.TimeoutExpired:
            verdicts[stage.name] = "ran out of time; the same command resumes"
        except subprocess.CalledProcessError as error:
            verdicts[stage.name] = f"failed with status {error.returncode}"
        else:
            finished.write_text(" ".join(stage.arguments), encoding="utf-8")
            verdicts[stage.name] = "finished"
    return verdicts


def main(argv: Sequence[str]) -> int:
    deadline, values = time.monotonic() + _SECONDS, FlagValues()
    flags.define(values, Visit)
    pretraining_flags, visit = flags.parse(values, argv, usage=__doc__), flags.read(values, Visit)
    # Asked of a child, since a process that has looked at a GPU holds most of its memory.
    probe = [sys.executable, "-c", "import jax; print(jax.default_backend())"]
    platform = subprocess.check_output(probe, text=True).strip()
    verdicts = run_stages(stages(visit, platform, pretraining_flags), visit.workdir, deadline)
    print(*(f"{name} on {platform}: {verdict}" for name, verdict in verdicts.items()), sep="\n")
    return int(not all(verdict.startswith("finished") for verdict in verdicts.values()))


if __name__ == "__main__":
    with flags.exit_on(ValueError, OSError):
        sys.exit(main(sys.argv))
