"""Fits and forecasts on a synthetic table, by tfmjax and by its peers. Peers use every core unless labelled."""

import dataclasses
import tempfile
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from experiments.throughput.timing import Timing, clock

# Not imported from tfmjax.scores, since JAX would add to the peers' memory.
_LEVELS = np.arange(1, 1000) / 1000
_PERCENTILES = _LEVELS[9::10]
_TREES = 200
_ITERATIONS = 1000
# A peer compiles nothing, so a long first call is as good as a warm one.
_PEER_ONCE_PAST = 4.0


class Model(NamedTuple):
    """`fit(x, y)`, and then `predict(x, levels)`. A peer that cannot give those levels gives what it has."""

    fit: Callable[[np.ndarray, np.ndarray], object]
    predict: Callable[[np.ndarray, np.ndarray], np.ndarray]

    def fold(self, train: tuple[np.ndarray, np.ndarray], test: np.ndarray) -> np.ndarray:
        self.fit(*train)
        return self.predict(test, _LEVELS)


def table(rows: int, columns: int, seed: int = 0) -> tuple[np.ndarray, np.ndarray]:
    """Friedman's first function (1991) of five columns, with noise that grows along a sixth. The rest are idle."""
    random = np.random.default_rng(seed)
    x = random.random((rows, columns))
    mean = 10 * np.sin(np.pi * x[:, 0] * x[:, 1]) + 20 * (x[:, 2] - 0.5) ** 2 + 10 * x[:, 3] + 5 * x[:, 4]
    return x, mean + (0.5 + x[:, 5]) * random.normal(size=rows)


def fold(name: str, rows: int, columns: int, queries: int, checkpoint: str | None, fraction: float = 1) -> Timing:
    """A fit and a forecast. `fraction` is the share of CatBoost's iterations that run."""
    train, test = table(rows, columns), table(queries, columns, seed=1)[0]
    iterations = max(round(fraction * _ITERATIONS), 1)
    model = _catboost(iterations) if name == "catboost" else _model(name, checkpoint)
    timing = clock(lambda: model.fold(train, test), once_past=_once_past(name))
    return timing.scaled_up(iterations / _ITERATIONS, "iterations")


def scored_fold(name: str, rows: int, columns: int, queries: int, checkpoint: str | None) -> Timing:
    """One fit and forecast, with its CRPS."""
    from tfmjax.scores import crps

    train, (x, y) = table(rows, columns), table(queries, columns, seed=1)
    model, forecasts = _model(name, checkpoint), []
    timing = clock(lambda: forecasts.append(model.fold(train, x)), once_past=0)
    return dataclasses.replace(timing, crps=float(np.mean(crps(forecasts[0], y))))


def forecast(name: str, rows: int, columns: int, queries: int, checkpoint: str | None, fraction: float = 1) -> Timing:
    """99 quantiles from a finished fit. `fraction` is the share of the queries that are answered."""
    model = _model(name, checkpoint)
    model.fit(*table(rows, columns))
    test = table(max(round(fraction * queries), 1), columns, seed=1)[0]
    timing = clock(lambda: model.predict(test, _PERCENTILES), once_past=_once_past(name))
    return timing.scaled_up(len(test) / queries, "rows")


def load(name: str, rows: int, columns: int, checkpoint: str | None) -> Timing:
    """From a saved fit to its first forecast."""
    from tfmjax import TFMRegressor

    x, y = table(rows, columns)
    with tempfile.TemporaryDirectory() as folder:
        TFMRegressor(checkpoint=checkpoint, recipe=name == "recipe", progress=False).fit(x, y).save(folder)
        return clock(lambda: TFMRegressor.load(folder).predict(x[:1]))


def _once_past(name: str) -> float:
    return np.inf if name in ("bare", "recipe", "student") else 0 if name == "catboost" else _PEER_ONCE_PAST


def _model(name: str, checkpoint: str | None) -> Model:
    if name in ("bare", "recipe"):
        from tfmjax import TFMRegressor

        ours = TFMRegressor(checkpoint=checkpoint, recipe=name == "recipe", progress=False)
        return Model(ours.fit, ours.predict_quantiles)
    if name == "student":
        return _student(checkpoint)
    if name.startswith("tabicl"):
        return _tabicl(cache=name == "tabicl_cached")
    return {"forest": _forest, "quantile_forest": _quantile_forest, "conformal": _conformal}[name]()


def _student(checkpoint: str | None) -> Model:
    from tfmjax import TFMRegressor

    teacher, students = TFMRegressor(checkpoint=checkpoint, progress=False), []
    return Model(
        lambda x, y: students.append(teacher.fit(x, y).distil()),
        lambda x, levels: students[-1].predict_quantiles(x, levels),
    )


def _forest() -> Model:
    from sklearn.ensemble import RandomForestRegressor

    model = RandomForestRegressor(_TREES, n_jobs=-1, random_state=0)
    return Model(model.fit, lambda x, levels: model.predict(x))


def _quantile_forest() -> Model:
    from quantile_forest import RandomForestQuantileRegressor

    model = RandomForestQuantileRegressor(_TREES, n_jobs=-1, random_state=0)

    def predict(x: np.ndarray, levels: np.ndarray) -> np.ndarray:
        model.n_jobs = -1 if len(x) > 1 else 1  # Starting threads would take longer than one row does.
        return model.predict(x, list(levels))

    return Model(model.fit, predict)


def _catboost(iterations: int) -> Model:
    from catboost import CatBoostRegressor

    loss = "MultiQuantile:alpha=" + ",".join(f"{level:.2f}" for level in _PERCENTILES)
    model = CatBoostRegressor(iterations, loss_function=loss, verbose=0, allow_writing_files=False)
    return Model(model.fit, lambda x, levels: model.predict(x))


def _conformal() -> Model:
    from pandas import DataFrame

    from tfmjax.benchmark.rivals import ConformalCatBoost

    model = ConformalCatBoost()
    return Model(lambda x, y: model.fit(DataFrame(x), y), lambda x, levels: model.predict_quantiles(DataFrame(x)))


def tabicl_network() -> Any:
    """Its defaults, with what its regressor's pretraining scripts change. Random weights cost the same time."""
    from tabicl._model.tabicl import TabICL

    return TabICL(max_classes=0, row_rope_interleaved=False, bias_free_ln=True, zero_init=False)


def _tabicl(*, cache: bool) -> Model:
    from tabicl import TabICLRegressor

    network = tabicl_network().eval()

    class Untrained(TabICLRegressor):
        def _load_model(self) -> None:
            self.model_ = network

    model = Untrained(n_estimators=1, kv_cache=cache)
    return Model(model.fit, lambda x, levels: model.predict(x, "quantiles", list(levels)))
