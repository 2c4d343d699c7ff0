"""The model as the training loop sees it: plain functions of a plain dict of weights."""

import dataclasses
import json
from collections.abc import Callable
from typing import Any

import numpy as np
from flax import nnx
from jaxtyping import Array, Float

from tfmjax import checkpoint
from tfmjax.checkpoint import Params
from tfmjax.model import SIZES, Model, ModelConfig
from tfmjax.table import Table
from tfmjax.training.objective import LossWeights, table_losses
from tfmjax.training.settings import TrainSettings

Losses = Callable[[Params, Table], Float[Array, " tables"]]


@dataclasses.dataclass(frozen=True)
class Learner:
    """What is trained.

    Attributes:
        config: The JSON that checkpoints store beside the weights.
        initialise: The weights to start from, given the run's seed.
        losses: One loss for each table of a batch.
    """

    config: dict[str, Any]
    initialise: Callable[[int], Params]
    losses: Losses


class _HostRngs(nnx.Rngs):
    """Draws the initial weights in NumPy. Compiling JAX's generator for each of them would take ten times as long."""

    def __init__(self, seed: int) -> None:
        super().__init__(seed)
        self._generator = np.random.default_rng(seed)

    def normal(self, shape: tuple[int, ...], dtype: Any) -> np.ndarray:  # type: ignore[override]
        return self._generator.standard_normal(shape, dtype)


def build_learner(settings: TrainSettings, backend: str | None) -> Learner:
    """The learner that `settings` describe."""
    if settings.init_from is None:
        config, pretrained = _configure(SIZES["small"], settings), None
    else:
        saved, pretrained = checkpoint.read_checkpoint(settings.init_from)
        config = _configure(saved, settings)
        try:
            checkpoint.build_model(config, pretrained)
        except ValueError as error:
            raise ValueError(f"init_from holds {saved}, and this run asks for {config}. {error}") from None

    def initialise(seed: int) -> Params:
        return pretrained or checkpoint.params_of(Model(config, rngs=_HostRngs(seed)))

    def losses(params: Params, tables: Table) -> Float[Array, " tables"]:
        model = checkpoint.build_model(config, params)
        weights = LossWeights(*(getattr(settings, name) for name in LossWeights._fields))
        return table_losses(model, tables, weights, backend)

    return Learner(dataclasses.asdict(config), initialise, losses)


def _configure(default: ModelConfig, settings: TrainSettings) -> ModelConfig:
    if settings.size is not None and settings.size not in SIZES:
        raise ValueError(f"size must be one of {', '.join(SIZES)}, not {settings.size!r}.")
    config = default if settings.size is None else SIZES[settings.size]
    changes: dict[str, Any] = {"solver": default.solver if settings.solver is None else settings.solver}
    names = [field.name for field in dataclasses.fields(config)]
    for option in settings.model_options:
        name, _, value = option.partition("=")
        if name not in names:
            raise ValueError(f"model_options: {name!r} is not one of {', '.join(names)}.")
        try:
            changes[name] = json.loads(value)
        except ValueError:
            raise ValueError(f"model_options: {option!r} is not NAME=JSON_VALUE.") from None
    return dataclasses.replace(config, **changes)
