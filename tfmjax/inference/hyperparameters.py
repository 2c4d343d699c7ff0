"""How long the marginal-likelihood updates run on a table, on how many rows, and in what precision."""

import jax
import numpy as np
from jax.typing import DTypeLike

from tfmjax.inference.compiling import Stage, gp_precision
from tfmjax.model import ModelConfig
from tfmjax.model.arrays import cast
from tfmjax.model.context import Context
from tfmjax.model.gp.updates import Samples, UpdateState, draw_samples, run_updates

_LEAST_HEADROOM = 3  # Noise within this factor of float32's jitter may be the jitter's own.
# Leave-one-out errors, in standard deviations of the target. On a cleaner table the usual updates have not converged,
# and on a noisier one they overfit.
_CLEAN, _NOISY = 0.3, 0.6
_EARLY = 3
_REFINING_ROWS = 1024

_draw = Stage(draw_samples)


@Stage
def _run(samples: Samples, state: UpdateState | None, *, dtype: DTypeLike) -> UpdateState:
    return run_updates(cast(samples, dtype), state)


def precisions() -> list[np.dtype]:
    """Those that the GP may run in, the fastest first."""
    with gp_precision():
        return sorted({np.dtype(np.float32), np.dtype(jax.dtypes.canonicalize_dtype(float))})


def updates_ahead(context: Context, config: ModelConfig, dtype: np.dtype) -> UpdateState:
    return _run.ahead(_draw.ahead(context, samples=config.sampled_rounds, size=config.sample_rows), None, dtype=dtype)


def _update(context: Context, state: UpdateState | None, count: int, rows: int) -> UpdateState:
    """In float32, unless the updates find less noise than float32 can solve for."""
    samples = _draw(context, samples=count, size=rows)
    for dtype in precisions():
        if state is None or dtype >= state.projection.dtype:
            found = _run(samples, state, dtype=dtype)
            if float(found.headroom) >= _LEAST_HEADROOM:
                break
    return found


def fit_hyperparameters(
    context: Context, config: ModelConfig, kernel_updates: int = 0, *, stop_early: bool = False
) -> UpdateState:
    """A clean table gets `kernel_updates` more, on more rows. With `stop_early`, a noisy one gets fewer."""
    state, count = None, config.sampled_rounds
    if stop_early and count > _EARLY:
        state, count = _update(context, None, _EARLY, config.sample_rows), count - _EARLY
        if float(state.log_error) > np.log(_NOISY):
            return state
    state = _update(context, state, count, config.sample_rows)
    if kernel_updates and float(state.log_error) < np.log(_CLEAN):
        return _update(context, state, kernel_updates, max(_REFINING_ROWS, config.sample_rows))
    return state
