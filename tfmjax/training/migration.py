"""The optimiser's state of earlier releases, in today's form."""

import collections
import math
from typing import Any

import numpy as np
import optax

from tfmjax.training.layout import Layout
from tfmjax.training.optimizer import MOMENTUM, unstack


def from_format_1(stored: dict[str, Any], layout: Layout) -> Any:
    """Muon's momentum was a moving average, in stacks of the matrices whose shorter sides were of like size."""
    if "muon" not in stored:
        return optax.ScaleByAdamState(**stored)
    groups = collections.defaultdict(list)
    for index, shape in enumerate(layout.matrices):
        groups[math.ceil(math.log2(max(min(shape[-2:]), 32)))].append(index)
    matrices: dict[int, Any] = {}
    for group, stack in zip(groups.values(), stored["muon"]["mu"], strict=True):
        matrices |= zip(group, unstack(stack, [layout.matrices[index] for index in group]), strict=True)
    average = np.concatenate([matrices[index].ravel() for index in sorted(matrices)])
    return {"momentum": optax.TraceState(average / (1 - MOMENTUM)), "adam": optax.ScaleByAdamState(**stored["adam"])}
