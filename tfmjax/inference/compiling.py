"""`jax.jit` for the programs whose compilation a user waits for."""

import functools
from collections.abc import Callable
from typing import Any, TypeVar

import jax

Result = TypeVar("Result")


def program(function: Callable[..., Result], **options: Any) -> Callable[..., Result]:
    """For outermost calls only. The device is looked up at the first call, since importing must not start it."""
    jitted = functools.cache(lambda: jax.jit(function, compiler_options=_compiler_options(), **options))
    return lambda *arguments, **keywords: jitted()(*arguments, **keywords)


def _compiler_options() -> dict[str, Any]:
    """On a CPU these halve the compilation, and the programs run no slower: their time goes on matrix products."""
    if jax.default_backend() != "cpu":
        return {}
    older_emitters = {"xla_cpu_use_fusion_emitters": False} if jax.__version_info__ < (0, 11) else {}
    return {"xla_backend_optimization_level": 1, **older_emitters}
