"""A finished fit: the model on all rows, with what the recipe kept."""

import dataclasses
from typing import Any, Self

import jax
import numpy as np

from tfmjax.checkpoint import build_model, params_of
from tfmjax.inference import TrainingRows, fit_predictor
from tfmjax.model import Model, ModelConfig
from tfmjax.model.head import Head
from tfmjax.recipe.corrections import Corrections
from tfmjax.recipe.recentre import NeighbourIndex, Recentring
from tfmjax.scores import LEVELS

_CHUNK = 6400


@dataclasses.dataclass
class Forecaster:
    """`corrects_twins` is false where held-out rows had no twins in training, and so say nothing of rows that do."""

    model: Model
    rows: TrainingRows
    report: dict[str, Any]
    views: int = 1
    seed: int = 0
    head: Head | None = None
    corrections: Corrections = dataclasses.field(default_factory=Corrections)
    corrects_twins: bool = False

    def __post_init__(self) -> None:
        self._predictor = fit_predictor(self.model, self.rows, views=self.views, seed=self.seed)
        self._neighbours = NeighbourIndex(self.rows) if self.corrections.recentring.pull else None

    def quantiles(self, x: np.ndarray) -> np.ndarray:
        """`[rows, 999]`, ordered. A category that the fit never saw has the code -1."""
        out = np.empty((len(x), len(LEVELS)))
        for start in range(0, len(x), _CHUNK):
            out[start : start + _CHUNK] = self._forecast(x[start : start + _CHUNK])
        return out

    def _forecast(self, x: np.ndarray) -> np.ndarray:
        quantiles, has_twins, bounds = self._predictor.predict(x, self.head)
        bare = has_twins & (not self.corrects_twins)
        if self.head is not None and bare.any():
            quantiles[bare] = self._predictor.predict(x[bare]).quantiles
        if self.corrections.active and not bare.all():
            neighbours = self._neighbours.nearest(x[~bare]) if self._neighbours else None
            corrected = self.corrections.apply(quantiles[~bare], self._predictor.support.atoms, neighbours)
            quantiles[~bare] = self._predictor.settle(corrected, bounds[~bare])
        return quantiles

    def to_tree(self) -> tuple[dict[str, Any], dict[str, Any]]:
        """Arrays, and metadata for JSON. The solves are left out: they are large, and particular to a device."""
        arrays = {"params": params_of(self.model), "rows": vars(self.rows)}
        if self.head is not None:
            arrays["head"] = params_of(self.head)
        if self.corrections.levels is not None:
            arrays["corrections"] = {"levels": self.corrections.levels}
        metadata = {name: getattr(self, name) for name in ("report", "views", "seed", "corrects_twins")}
        corrections = {"recentring": list(self.corrections.recentring), "spread": self.corrections.spread}
        return jax.device_get(arrays), metadata | corrections | {"model": dataclasses.asdict(self.model.config)}

    @classmethod
    def from_tree(cls, arrays: dict[str, Any], metadata: dict[str, Any]) -> Self:
        fields = dict(metadata)
        model, head = build_model(ModelConfig(**fields.pop("model")), jax.device_put(arrays["params"])), None
        if "head" in arrays:
            head = build_model(model.config, arrays["params"] | {"head": arrays["head"]}).head
        levels = arrays.get("corrections", {}).get("levels")
        corrections = Corrections(Recentring(*fields.pop("recentring")), fields.pop("spread"), levels)
        return cls(model, TrainingRows(**arrays["rows"]), head=head, corrections=corrections, **fields)

    def __reduce__(self) -> tuple[Any, ...]:
        return self.from_tree, self.to_tree()
