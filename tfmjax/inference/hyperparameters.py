"""How long the marginal-likelihood updates run on a table, on how many rows, and in what precision."""

import jax
import numpy as np
from jax.typing import DTypeLike

from tfmjax.inference.compiling import Stage, gp_precision
from tfmjax.model import ModelConfig
from tfmjax.model.arrays import cast
from tfmjax.model.context import Context
from tfmjax.model.gp.updates import FLOOR, Samples, UpdateState, draw_samples, run_updates

_LEAST_HEADROOM = 3  # Noise within this factor of float32's jitter may be the jitter's own.
# Leave-one-out errors, in standard deviations of the target. On a cleaner table the usual updates have not converged,
# and on a noisier one they overfit.
_CLEAN, _NOISY = 0.3, 0.6
_EARLY = 3
_MOST_COLUMNS = 64  # With more, further updates overfit however clean the table is.
_REFINING_ROWS, _REFINING_FLOOR = 1024, 0.06

_draw = Stage(draw_samples)


@Stage
def _run(samples: Samples, state: UpdateState | None, *, dtype: DTypeLike, floor: float) -> UpdateState:
    return run_updates(cast(samples, dtype), state, floor)


def precisions() -> list[np.dtype]:
    """Those that the GP may run in, the fastest first."""
    with gp_precision():
        return sorted({np.dtype(np.float32), np.dtype(jax.dtypes.canonicalize_dtype(float))})


def updates_ahead(context: Context, config: ModelConfig, dtype: np.dtype) -> UpdateState:
    return _run.ahead(
        _draw.ahead(context, samples=config.sampled_rounds, size=config.sample_rows), None, dtype=dtype, floor=FLOOR
    )


def _update(context: Context, state: UpdateState | None, count: int, rows: int, floor: float = FLOOR) -> UpdateState:
    """In float32, unless the updates find less noise than float32 can solve for."""
    samples = _draw(context, samples=count, size=rows)
    for dtype in precisions():
        if state is None or dtype >= state.projection.dtype:
            found = _run(samples, state, dtype=dtype, floor=floor)
            if float(found.headroom) >= _LEAST_HEADROOM:
                break
    return found


def fit_hyperparameters(
    context: Context, config: ModelConfig, kernel_updates: int = 0, *, stop_early: bool = False
) -> UpdateState:
    """With `stop_early`, a noisy table gets fewer updates. A clean one starts again: `kernel_updates`, on more rows.

    It goes on instead if its samples held all its rows. A weight that a smaller sample has pruned never comes back.
    """
    refinable = kernel_updates and np.count_nonzero(context.columns.live) <= _MOST_COLUMNS

    def is_clean(state: UpdateState) -> bool:
        return bool(refinable and float(state.log_error) < np.log(_CLEAN))

    first = min(_EARLY, config.sampled_rounds) if stop_early or kernel_updates else config.sampled_rounds
    state = _update(context, None, first, config.sample_rows)
    if first < config.sampled_rounds and not (
        is_clean(state) or (stop_early and float(state.log_error) > np.log(_NOISY))
    ):
        state = _update(context, state, config.sampled_rounds - first, config.sample_rows)
    if is_clean(state):
        sampled = np.count_nonzero(context.duplicates.distinct) > config.sample_rows
        start, count = (None, kernel_updates) if sampled else (state, kernel_updates - int(state.done))
        if count > 0:
            return _update(context, start, count, max(_REFINING_ROWS, config.sample_rows), _REFINING_FLOOR)
    return state
