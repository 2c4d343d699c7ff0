"""Time CRPS and CRLS, value and gradient, beside their peers and a plain copy of the quantiles.

    python -m experiments.throughput.scores [ROWS ...]

Each case runs in a fresh process, so that its first call is cold and its peak memory is its own.
"""

import dataclasses
import importlib.util
import multiprocessing
import resource
import sys
import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ProcessPoolExecutor

import jax
import jax.numpy as jnp
import numpy as np
from absl import app

from tfmjax import scores

SIZES = (600, 100_000, 1_000_000)
# Peers keep up to seven temporaries the size of the quantiles. Past this many rows that is more than 20 GB.
MAX_ROWS_WITH_TEMPORARIES = 250_000
WARM_SECONDS = 0.5


@dataclasses.dataclass(frozen=True)
class Case:
    """`data` says what the caller holds: "float32" on the library's own device, or "numpy64" on the host."""

    library: str
    work: str
    data: str = "float32"


@dataclasses.dataclass(frozen=True)
class Timing:
    case: Case
    rows: int
    cold_seconds: float
    warm_seconds: float
    peak_host_bytes: int


def score_timings(sizes: Sequence[int] = SIZES) -> Iterator[Timing]:
    """Every case at every size. Peers that are not installed are left out."""
    context = multiprocessing.get_context("spawn")
    with ProcessPoolExecutor(1, context, max_tasks_per_child=1) as pool:
        for rows in sizes:
            for case in _cases(rows):
                yield pool.submit(_measure, case, rows).result()


def _cases(rows: int) -> list[Case]:
    works = ("crps", "crls", "crps+gradient", "crls+gradient")
    cases = [Case("copy", "copy"), *(Case("tfmjax", work) for work in works), Case("tfmjax", "crps", "numpy64")]
    if _installed("scoringrules", "numba"):
        cases += [Case("scoringrules/numba", "crps", data) for data in ("float32", "numpy64")]
    if rows <= MAX_ROWS_WITH_TEMPORARIES:
        if _installed("scoringrules"):
            cases += [Case("scoringrules/numpy", "crps"), Case("scoringrules/jax", "crps")]
        if _installed("torch"):
            cases += [Case("torch", "crls"), Case("torch", "crls+gradient")]
    return cases


def _installed(*names: str) -> bool:
    return all(importlib.util.find_spec(name) for name in names)


def _measure(case: Case, rows: int) -> Timing:
    jax.config.update("jax_enable_compilation_cache", False)
    dtype = np.float64 if case.data == "numpy64" else np.float32
    y, centre = np.random.default_rng(0).normal(size=(2, rows)).astype(dtype)
    quantiles = centre[:, None] + np.log(scores.LEVELS / (1 - scores.LEVELS)).astype(dtype)
    prepare = {"copy": _copy, "tfmjax": _ours, "scoringrules": _scoringrules, "torch": _torch}
    call = prepare[case.library.partition("/")[0]](case, quantiles, y)
    del quantiles
    seconds: list[float] = []
    while len(seconds) < 4 or sum(seconds[1:]) < WARM_SECONDS:
        start = time.perf_counter()
        jax.block_until_ready(call())
        seconds.append(time.perf_counter() - start)
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024)
    return Timing(case, rows, seconds[0], min(seconds[1:]), peak)


def _copy(case: Case, quantiles: np.ndarray, y: np.ndarray) -> Callable[[], object]:
    on_device, copy = jax.device_put(quantiles).block_until_ready(), jax.jit(jnp.copy)
    return lambda: copy(on_device)


def _ours(case: Case, quantiles: np.ndarray, y: np.ndarray) -> Callable[[], object]:
    name, _, gradient = case.work.partition("+")
    score = getattr(scores, name)
    if case.data == "numpy64":
        return lambda: score(quantiles, y)
    function = jax.jit(jax.value_and_grad(lambda q, y: score(q, y).sum())) if gradient else score
    on_device = jax.block_until_ready(jax.device_put((quantiles, y)))
    return lambda: function(*on_device)


def _scoringrules(case: Case, quantiles: np.ndarray, y: np.ndarray) -> Callable[[], object]:
    import scoringrules

    backend = case.library.partition("/")[2]
    arrays = (y, quantiles, scores.LEVELS.astype(y.dtype))
    if backend == "jax":
        # Its checks of the levels branch on their values, so it cannot run under jit.
        arrays = jax.block_until_ready(jax.device_put(arrays))
    return lambda: scoringrules.crps_quantile(*arrays, backend=backend)


def _torch(case: Case, quantiles: np.ndarray, y: np.ndarray) -> Callable[[], object]:
    import torch

    device = "cuda" if torch.cuda.is_available() else "cpu"
    name, _, gradient = case.work.partition("+")
    q, target, levels, weights = (
        torch.as_tensor(array, dtype=torch.float32, device=device)
        for array in (quantiles, y, scores.LEVELS, scores.WEIGHTS[name] / 1000)
    )
    q.requires_grad_(bool(gradient))

    def call() -> None:
        error = target[:, None] - q
        score = error @ (levels * weights) - error.clamp(max=0) @ weights
        if gradient:
            torch.autograd.grad(score.sum(), q)
        if device == "cuda":
            torch.cuda.synchronize()

    return call


def format_table(timings: Sequence[Timing]) -> str:
    """Markdown. A value reads the quantiles; a gradient, like the copy, also writes as many bytes."""
    lines = ["| Rows | Library | Work | Data | Cold ms | Warm ms | Peak host MB | Speed-up | Of the copy's bandwidth |"]
    lines.append("|---" * 9 + "|")
    for timing in timings:
        case = timing.case
        others = [other for other in timings if other.rows == timing.rows]
        peers = [other.warm_seconds for other in others if _is_peer(other.case, case)]
        copy = next(other.warm_seconds for other in others if other.case.library == "copy")
        traffic = 0.5 if case.work in ("crps", "crls") and case.data == "float32" else 1
        speed_up = f"{min(peers) / timing.warm_seconds:.1f}x" if peers and case.library == "tfmjax" else ""
        lines.append(
            f"| {timing.rows:,} | {case.library} | {case.work} | {case.data} | {timing.cold_seconds * 1e3:.1f} "
            f"| {timing.warm_seconds * 1e3:.3f} | {timing.peak_host_bytes / 1e6:.0f} | {speed_up} "
            f"| {traffic * copy / timing.warm_seconds:.0%} |"
        )
    return "\n".join(lines)


def _is_peer(other: Case, case: Case) -> bool:
    """CRPS and CRLS differ only in their weights, so a peer's time for one stands for both."""
    same_work = other.data == case.data and other.work.endswith("gradient") == case.work.endswith("gradient")
    return same_work and other.library not in ("copy", "tfmjax")


def main(argv: Sequence[str]) -> None:
    timings = list(score_timings([int(rows) for rows in argv[1:]] or SIZES))
    # Asked last, since a parent that holds the accelerator would leave its children no memory.
    print(f"{jax.devices()[0].device_kind}, jax {jax.__version__}\n\n{format_table(timings)}")


if __name__ == "__main__":
    app.run(main)
