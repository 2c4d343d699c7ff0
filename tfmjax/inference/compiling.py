"""`jax.jit` for the programs whose compilation a user waits for."""

import functools
from collections.abc import Callable
from typing import Any, TypeVar

import jax

from tfmjax.inference.traces import traced_once

Result = TypeVar("Result")


def program(function: Callable[..., Result], *, busy: bool = False, **options: Any) -> Callable[..., Result]:
    """For outermost calls only. The device is looked up at the first call, since importing must not start it.

    A `busy` program runs so often that it is worth twice the compilation to make it a sixth faster.
    """
    jitted = functools.cache(
        lambda: jax.jit(traced_once(function), compiler_options=_compiler_options(busy=busy), **options)
    )
    return lambda *arguments, **keywords: jitted()(*arguments, **keywords)


def _compiler_options(*, busy: bool) -> dict[str, Any]:
    """On a CPU these halve the compilation, at little cost to programs whose time goes on matrix products."""
    if jax.default_backend() != "cpu":
        return {}
    older_emitters = {"xla_cpu_use_fusion_emitters": False} if jax.__version_info__ < (0, 11) and not busy else {}
    return {"xla_backend_optimization_level": 1, "xla_cpu_prefer_vector_width": 512, **older_emitters}
