"""What a run reports: a progress bar on a terminal, plain lines, and TensorBoard scalars. Only host 0 reports."""

import collections
import sys
import time
from pathlib import Path

import jax
import numpy as np
from tensorboard.summary import Writer
from tqdm import tqdm

from tfmjax.training.schedule import Position
from tfmjax.training.settings import BatchShape

_BAR = "{percentage:3.0f}%|{bar}| {desc}, {remaining} left"
_BAR_STEPS = 50


class Monitor:
    """Gathers each step's metrics, and reports their means on request."""

    def __init__(self, workdir: Path) -> None:
        self._is_host_0 = jax.process_index() == 0
        self._writer = Writer(str(workdir / "tensorboard")) if self._is_host_0 else None
        self._bar: tqdm | None = None
        self._recent: collections.deque[float] = collections.deque(maxlen=_BAR_STEPS)
        self._reset()

    def log(self, line: str) -> None:
        if self._is_host_0:
            tqdm.write(line)
            sys.stdout.flush()

    def begin(self, progress: float) -> None:
        """Start the bar and the clock, once start-up is over."""
        if self._is_host_0 and sys.stderr.isatty():
            self._bar = tqdm(total=1.0, initial=progress, bar_format=_BAR, desc="starting", smoothing=0.05, miniters=0)
        self._began, self._all_tables = time.monotonic(), 0
        self._reset()

    def record(self, batch: BatchShape, source: str, tables: int, loss: float, norm: float) -> None:
        """Count one step that was not skipped. `source` says where its tables came from."""
        self._losses[source, batch].append(loss)
        self._recent.append(loss)
        self._norms.append(norm)
        self._tables += tables
        self._all_tables += tables

    def advance(self, step: int, progress: float) -> None:
        if self._bar is None:
            return
        if self._recent:
            speed = self._all_tables / (time.monotonic() - self._began)
            loss = sum(self._recent) / len(self._recent)
            self._bar.set_description_str(f"step {step}, loss {loss:.4f}, {speed:,.1f} tables/s", refresh=False)
        self._bar.update(max(progress - self._bar.n, 0.0))

    def report(self, position: Position, progress: float, learning_rate: float) -> None:
        """Log the means since the last report."""
        loss = _mean([loss for losses in self._losses.values() for loss in losses])
        norm, speed = _mean(self._norms), self._tables / (time.monotonic() - self._since)
        by_shape = {f"{source}/{batch}": _mean(losses) for (source, batch), losses in self._losses.items()}
        scalars = {
            "loss": loss,
            "gradient_norm": norm,
            "tables_per_second": speed,
            "skipped_steps": position.skipped,
            "learning_rate": learning_rate,
        }
        self._write(position.step, scalars | by_shape)
        if self._bar is None:
            self.log(
                f"step {position.step} ({progress:.0%}, {position.seconds:.0f} s): loss {loss:.4f}, "
                f"{speed:,.1f} tables/s, gradient norm {norm:.3g}, {position.skipped} skipped | {_listed(by_shape)}"
            )
        self._reset()

    def report_validation(self, step: int, losses: dict[BatchShape, float]) -> None:
        loss, by_shape = _mean(list(losses.values())), {f"validation/{batch}": loss for batch, loss in losses.items()}
        self._write(step, {"validation_loss": loss} | by_shape)
        self.log(f"step {step}: validation loss {loss:.4f} | {_listed(by_shape)}")

    def close(self) -> None:
        if self._bar is not None:
            self._bar.close()
        if self._writer is not None:
            self._writer.close()

    def _write(self, step: int, scalars: dict[str, float]) -> None:
        if self._writer is not None:
            for tag, value in scalars.items():
                self._writer.add_scalar(tag, value, step)
            self._writer.flush()

    def _reset(self) -> None:
        self._losses: dict[tuple[str, BatchShape], list[float]] = collections.defaultdict(list)
        self._norms: list[float] = []
        self._tables, self._since = 0, time.monotonic()


def _mean(values: list[float]) -> float:
    return float(np.mean(values)) if values else np.nan


def _listed(losses: dict[str, float]) -> str:
    return ", ".join(f"{name} {loss:.4f}" for name, loss in sorted(losses.items()))
