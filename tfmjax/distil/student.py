"""A trained student: its forecasts, the rows that it refuses, its files and its export."""

import dataclasses
from collections.abc import Callable
from typing import Any, NamedTuple, Self

import jax
import numpy as np
from numpy.typing import ArrayLike

from tfmjax.atomic import replacing
from tfmjax.checkpoint import Location
from tfmjax.distil.network import INTERPOLATION, REACH, Embedding, Weights, knot_quantiles
from tfmjax.distribution import QuantileDistribution
from tfmjax.fit.forecaster import Forecaster
from tfmjax.fit.schema import Schema
from tfmjax.fit.storage import write_folder
from tfmjax.inference.blocks import in_blocks
from tfmjax.model.backend import with_numpy, xp
from tfmjax.scores import LEVELS

KIND = "DistilledRegressor"
_BLOCK = 1024
_BEYOND = 0.05  # of the warped target


class TargetScale(NamedTuple):
    """The student learns `arcsinh((y - centre) / scale)`. Its forecasts keep to the teacher's ends and lattice."""

    centre: float
    scale: float
    low: float
    high: float
    step: float

    def warp(self, quantiles: np.ndarray) -> np.ndarray:
        """An atom at an end moves past it, so that a small error still lands on it."""
        past = _BEYOND * (1.0 * (quantiles >= self.high) - (quantiles <= self.low))
        return (np.arcsinh((quantiles - self.centre) / self.scale) + past).astype(np.float32)

    def invert(self, warped: Any) -> Any:
        y = self.scale * xp.sinh(warped.clip(-60, 60)).astype(float) + self.centre
        return (self.low + self.step * xp.round((y - self.low) / self.step) if self.step else y).clip(
            self.low, self.high
        )


@dataclasses.dataclass(frozen=True, kw_only=True)
class Student(Forecaster):
    schema: Schema
    bounds: tuple[float, float]
    embedding: Embedding
    categorical: np.ndarray
    unused: np.ndarray
    codes: np.ndarray  # [2, features]: the values that stand for a gap, or NaN
    weights: Weights
    target: TargetScale
    report: dict[str, Any]

    @property
    def limits(self) -> tuple[float, float]:
        return self.bounds

    def _with_gaps(self, x: Any) -> Any:
        return xp.where(self.unused[None] | (x == self.codes[:1]) | (x == self.codes[1:]) | xp.isinf(x), xp.nan, x)

    def _far(self, x: Any) -> Any:
        place = (x - self.embedding.low[None]) / self.embedding.span[None]
        return (xp.abs(place - 0.5) > 0.5 + REACH) & ~self.categorical[None]

    def _forward(self, x: Any, interpolation: np.ndarray) -> Any:
        knots = knot_quantiles(self.weights, self.embedding(x))
        return self.target.invert(knots @ interpolation)

    def _quantiles(self, x: np.ndarray, levels: np.ndarray | slice, then: Callable = lambda same: same) -> np.ndarray:
        def of_block(block: slice) -> np.ndarray:
            return then(self._forward(x[block], interpolation))

        interpolation = INTERPOLATION[:, levels]
        with with_numpy():
            x = self._with_gaps(x)
            if (far := self._far(x)).any():
                row, feature = np.argwhere(far)[0]
                raise ValueError(
                    f"{far.any(axis=1).sum()} of the rows lie too far from what the student learned. The first is at "
                    f"position {row}, in column {self.schema.encoder.sources_[feature]!r}. Forecast them with the full "
                    "model; outside_training(X) marks them."
                )
            return in_blocks(of_block, len(x), _BLOCK)

    def summarise(self, x: np.ndarray, summary: Callable[[QuantileDistribution], np.ndarray]) -> np.ndarray:
        return self._quantiles(x, slice(None), lambda each: summary(QuantileDistribution(each, bounds=self.limits)))

    def ppf(self, x: np.ndarray, levels: ArrayLike) -> np.ndarray:
        """Levels on the grid are computed without the others."""
        wanted = np.asarray(levels, float)
        index = LEVELS.searchsorted(wanted - 1e-12).clip(0, len(LEVELS) - 1)
        if wanted.ndim != 1 or not (np.abs(LEVELS[index] - wanted) < 1e-12).all():
            return super().ppf(x, levels)
        rising, place = np.unique(index, return_inverse=True)
        return self._quantiles(x, rising, lambda each: np.maximum.accumulate(each, axis=1)[:, place])

    def outside(self, x: np.ndarray) -> np.ndarray:
        """The rows that it refuses."""
        with with_numpy():
            return self._far(self._with_gaps(x)).any(axis=1)

    def export(self, path: Location) -> None:
        """A StableHLO program from float64 `[rows, features]` to `[rows, 999]`, with NaN for a refused row."""

        def program(x: jax.Array) -> jax.Array:
            x = self._with_gaps(x)
            quantiles = jax.lax.cummax(self._forward(x, INTERPOLATION), axis=1)
            return xp.where(self._far(x).any(axis=1, keepdims=True), xp.nan, quantiles)

        with jax.enable_x64(True), jax.default_matmul_precision("highest"):
            x = jax.ShapeDtypeStruct(jax.export.symbolic_shape(f"rows, {len(self.unused)}"), np.float64)
            exported = jax.export.export(jax.jit(program), platforms=["cpu", "cuda"])(x)
        with replacing(path) as new:
            new.write_bytes(exported.serialize())

    def save(self, path: Location) -> None:
        arrays = {name: getattr(self, name) for name in ("categorical", "unused", "codes", "weights")}
        arrays |= {"embedding": self.embedding._asdict(), "bounds": np.array(self.bounds)}
        write_folder(
            path, KIND, self.schema, {"student": arrays}, {"target": self.target._asdict(), "report": self.report}
        )

    @classmethod
    def from_tree(cls, schema: Schema, arrays: dict[str, Any], metadata: dict[str, Any]) -> Self:
        arrays = arrays["student"]
        fields = arrays | {"embedding": Embedding(**arrays["embedding"]), "bounds": tuple(arrays["bounds"].tolist())}
        return cls(schema=schema, target=TargetScale(**metadata["target"]), report=metadata["report"], **fields)
