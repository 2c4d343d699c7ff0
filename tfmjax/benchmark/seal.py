"""Seals: hashes that tie results to the settings, weights and protocol that made them."""

import hashlib
import json
from collections.abc import Mapping
from pathlib import PurePath
from typing import Any

import joblib
import numpy as np

Terms = dict[str, Any]


def seal_of(terms: Terms) -> str:
    return hashlib.sha256(json.dumps(terms, sort_keys=True).encode()).hexdigest()[:16]


def plain(value: Any) -> Any:
    """A setting as JSON that is the same in every process, and the same for 2 as for 2.0."""
    if isinstance(value, np.generic | np.ndarray):
        return plain(value.tolist())
    if isinstance(value, float):
        return int(value) if value.is_integer() else value if np.isfinite(value) else str(value)
    if value is None or isinstance(value, int | str):
        return value
    if isinstance(value, PurePath):
        return str(value)
    if isinstance(value, Mapping):
        return {str(key): plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [plain(item) for item in value]
    if hasattr(value, "__qualname__"):
        return f"{value.__module__}.{value.__qualname__}"
    if hasattr(value, "get_params"):
        return {"class": type(value).__name__, **plain(value.get_params(deep=False))}
    return f"{type(value).__name__} {joblib.hash(value)}"


def differences(old: Terms, new: Terms, prefix: str = "") -> list[str]:
    """One line for each term that differs, such as `settings.trees: 200 -> 50`."""
    lines = []
    for name in sorted(old.keys() | new.keys()):
        if isinstance(old.get(name), dict) and isinstance(new.get(name), dict):
            lines += differences(old[name], new[name], f"{prefix}{name}.")
            continue
        before, after = (json.dumps(terms[name], sort_keys=True) if name in terms else "absent" for terms in (old, new))
        if before != after:
            lines.append(f"{prefix}{name}: {before} -> {after}")
    return lines


def require_same(old: Terms, new: Terms, complaint: str) -> None:
    """Raise a ValueError that shows the differences, if there are any."""
    if lines := differences(old, new):
        raise ValueError("\n  ".join([complaint, *lines]))
