"""The models in a run, from specifications such as `forest` or `bare=tfmjax:recipe=false`."""

import contextlib
import copy
import dataclasses
import importlib
import json
import pkgutil
import re
from collections.abc import Callable, Mapping
from typing import Any

from tfmjax.benchmark.protocol import Protocol
from tfmjax.benchmark.seal import Terms, plain, seal_of

OURS = "tfmjax"
BUILT_IN = {
    OURS: "tfmjax.regressor:TFMRegressor",
    "forest": "tfmjax.benchmark.rivals:Forest",
    "catboost": "tfmjax.benchmark.rivals:QuantileCatBoost",
    "conformal": "tfmjax.benchmark.rivals:ConformalCatBoost",
    "tuned": "tfmjax.benchmark.rivals:TunedCatBoost",
    "boosted": "tfmjax.benchmark.rivals:BoostedQuantiles",
    "ngboost": "tfmjax.benchmark.rivals:NGBoost",
    "tabicl": "tfmjax.benchmark.rivals:TabICL",
    "marginal": "tfmjax.benchmark.rivals:Marginal",
}
# The weights' hash stands for the checkpoint's path, and a progress bar changes no forecast.
_UNSEALED = ("checkpoint", "progress")


@dataclasses.dataclass(frozen=True)
class Contender:
    """One model with one set of settings. `build` takes no argument, so no setting can vary by table."""

    name: str
    build: Callable[[], Any]
    identity: Terms

    def terms(self, protocol: Protocol) -> Terms:
        """Everything that the seal covers."""
        return {**self.identity, "protocol": protocol.terms()}

    def load_library(self) -> None:
        """Import a built-in rival's library, so that its absence shows at once and no fold is timed with the import."""
        if self.identity["kind"] in BUILT_IN and (library := getattr(self.build(), "library", None)):
            try:
                importlib.import_module(library)
            except ImportError as error:
                package = library.replace("_", "-")
                raise ValueError(f"{self.name} needs a library ({error}). Run: pip install {package}") from error


def contender(specification: str, our_settings: Mapping[str, Any] | None = None) -> Contender:
    """Read `[NAME=]KIND[:SETTING=VALUE...]`, where KIND is built in or the import path of a class or function.

    `our_settings` go to every model of kind tfmjax, beneath its own. A variant without a name is named after its kind
    and the hash of its settings.
    """
    head, *assignments = re.split(r":(?=\w+=)", specification)
    name, _, kind = head.rpartition("=")
    settings = dict(our_settings or {}) if kind == OURS else {}
    settings |= {key: _value(text) for key, _, text in (assignment.partition("=") for assignment in assignments)}
    factory = _import(kind)

    def build() -> Any:
        return factory(**copy.deepcopy(settings))

    try:
        identity = _identity(kind, build(), settings)
    except TypeError as error:
        raise ValueError(f"Cannot build {specification!r}: {error}") from error
    name = name or re.split("[.:]", kind)[-1] + (f"-{seal_of(identity)[:8]}" if assignments else "")
    if not re.fullmatch(r"[A-Za-z0-9][\w.+-]{0,63}", name, re.ASCII):
        raise ValueError(f"{name!r} cannot name a model. Write NAME=KIND, with up to 64 letters, digits and _.+-")
    return Contender(name, build, identity)


def _import(kind: str) -> Callable[..., Any]:
    if kind not in BUILT_IN and not re.search("[.:]", kind):
        raise ValueError(f"Unknown model {kind!r}. Choose from {', '.join(BUILT_IN)}, or give package.module:Class.")
    try:
        return pkgutil.resolve_name(BUILT_IN.get(kind, kind))
    except (ImportError, AttributeError, ValueError) as error:
        raise ValueError(f"Cannot import the model {kind!r}: {error}") from error


def _identity(kind: str, model: Any, given: Mapping[str, Any]) -> Terms:
    if missing := [method for method in ("fit", "predict_quantiles") if not hasattr(model, method)]:
        raise ValueError(f"The model {kind!r} has no method {missing[0]}.")
    stored = model.get_params(deep=False) if hasattr(model, "get_params") else getattr(model, "__dict__", {})
    settings = {**given, **stored}
    weights: str | None
    if kind == OURS:
        from tfmjax.checkpoint import weights_hash

        weights = weights_hash(model.checkpoint)
        settings = {name: value for name, value in settings.items() if name not in _UNSEALED}
    else:
        weights = model.weights_hash() if hasattr(model, "weights_hash") else None
    if kind in BUILT_IN and settings.get("categories") is False:
        # Label codes were all that results format 1 knew, so this keeps its seals.
        del settings["categories"]
    return {"kind": kind, "settings": plain(settings), "weights": weights}


def _value(text: str) -> Any:
    with contextlib.suppress(ValueError):
        return json.loads({"true": "true", "false": "false", "none": "null"}.get(text.lower(), text))
    return text
