"""Fine-tuning of the head on held-out rows, as the fits that never saw them present them to it."""

from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import jax
import numpy as np
import optax
from jaxtyping import Array

from tfmjax.inference.compiling import Program
from tfmjax.inference.descent import CHUNK, descend, in_chunks, schedule
from tfmjax.inference.exact import Expert
from tfmjax.model.arrays import cast, take
from tfmjax.model.errors import ErrorScale
from tfmjax.model.head import Head, HeadInputs
from tfmjax.model.targets import Knots
from tfmjax.recipe.gain import Gain, squared_error
from tfmjax.recipe.settings import RecipeSettings
from tfmjax.scores import crps

CHECKS = 6
_BATCH, _WARMUP = 32, 20
_MEAN_SHARE = 0.3
_PROMISING = 0.5  # Fine-tuning goes on only while it has this share of the evidence that it would need.
_OPTIMISER = optax.chain(optax.zero_nans(), optax.clip_by_global_norm(1.0), optax.adam(1.0, b2=0.99))


class Examples(NamedTuple):
    """Every field has an entry for each row, since the rows come from several fits."""

    inputs: HeadInputs
    scale: ErrorScale
    knots: Knots
    y: Any
    units: Any  # `[rows, 2]`: the usual CRPS and squared error

    @classmethod
    def of(cls, expert: Expert, x: np.ndarray, y: np.ndarray, units: np.ndarray) -> "Examples":
        shared = jax.device_get((expert.cache.gp.scale, expert.cache.target.knots))
        scale, knots = jax.tree.map(lambda field: np.broadcast_to(field, (len(y), *np.shape(field))), shared)
        units = np.tile(units / expert.head_scaling.scale ** np.array([1, 2]), (len(y), 1))
        return cast(cls(expert.decode(x), scale, knots, expert.head_scaling.targets(y, len(y)), units), np.float32)


def usual_scores(quantiles: np.ndarray, y: np.ndarray) -> np.ndarray:
    return np.array([crps(quantiles, y).mean(), squared_error(quantiles, y).mean()]) + 1e-300


def objective(quantiles: Any, y: Any, units: Any) -> Any:
    """CRPS alone barely sees the tails, and would let them carry the mean away."""
    score, error = crps(quantiles, y) / units[..., 0], squared_error(quantiles, y) / units[..., 1]
    return (1 - _MEAN_SHARE) * score + _MEAN_SHARE * error


def _loss(head: Head, batch: Examples) -> Array:
    quantiles = jax.vmap(head)(take(batch.inputs, np.s_[:, None]), batch.scale, batch.knots)[:, 0]
    return objective(quantiles, batch.y, batch.units).mean()


@Program
def _descend(head: Head, moments: Any, batches: Examples, rates: Array) -> tuple[Head, Any]:
    return descend(_loss, _OPTIMISER, (head, moments), batches, rates)


def _heads(head: Head, examples: Examples, settings: RecipeSettings) -> Iterator[Head]:
    """The head at each check. It trains only when asked for the next."""
    moments = jax.tree.map(lambda each: np.zeros(each.shape, each.dtype), jax.eval_shape(_OPTIMISER.init, head))
    random = np.random.default_rng(settings.random_state)
    for rates in np.array_split(schedule(float(settings.finetune_rate), _WARMUP, int(settings.finetune_steps)), CHECKS):
        for chunk in in_chunks(rates):
            batches = take(examples, random.integers(len(examples.y), size=(CHUNK, _BATCH)))
            head, moments = _descend(head, moments, batches, chunk)
        yield jax.device_get(head)


def finetune(
    head: Head, examples: Examples, judge: Callable[[Head | None], np.ndarray], settings: RecipeSettings
) -> tuple[Head | None, dict[str, Any]]:
    """The best head, or None if it gains too little; and the report. `judge` scores other rows than the examples."""
    before, best, kept, gain = judge(None), 0, None, Gain(0.0, 0.0)
    for check, tried in enumerate(_heads(head, examples, settings), start=1):
        if (found := Gain.between(before, judge(tried))).share > gain.share:
            best, kept, gain = check, tried, found
        if gain.significance < _PROMISING * settings.min_significance:
            break
    brake = gain.brake(settings.min_significance)
    report = {"best_step": best * settings.finetune_steps // CHECKS, "judges": len(before)} | gain.report(brake)
    return None if brake else kept, report
