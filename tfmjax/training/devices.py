"""Data parallelism: a batch's tables are sharded over all devices, and the weights are replicated."""

import contextlib
import math
import os
from collections.abc import Iterable
from typing import Any

import jax
import numpy as np
from jax.sharding import Mesh, NamedSharding, PartitionSpec

from tfmjax.threads import cores
from tfmjax.training.settings import BatchShape

AXIS = "tables"


def share_cores(shapes: Iterable[BatchShape]) -> None:
    """Splits the CPU into as many devices as divide every batch: cores work better on a table each than on one.

    It does nothing if the user chose a number of CPU devices, or if JAX has started.
    """
    counts = [batch.tables for batch in shapes]
    if jax.config.values["jax_num_cpu_devices"] < 0 and "device_count" not in os.environ.get("XLA_FLAGS", ""):
        common = math.gcd(*counts)
        with contextlib.suppress(RuntimeError):
            jax.config.update("jax_num_cpu_devices", max(n for n in range(1, cores() + 1) if common % n == 0))


class Devices:
    """A one-axis mesh of every device of every host."""

    def __init__(self) -> None:
        self.mesh = Mesh(np.array(jax.devices()), (AXIS,))
        self.replicated = NamedSharding(self.mesh, PartitionSpec())
        self.split = NamedSharding(self.mesh, PartitionSpec(AXIS))
        self.platform = jax.default_backend()

    def __str__(self) -> str:
        return f"{self.mesh.size} x {jax.devices()[0].device_kind} on {jax.process_count()} host(s)"

    def padded(self, batch: BatchShape) -> int:
        """The batch's table count, rounded up to a multiple of the device count."""
        return batch.tables + -batch.tables % self.mesh.size

    def local_slots(self, batch: BatchShape) -> np.ndarray:
        """The places in the padded batch that this host's devices hold."""
        slots = np.arange(self.padded(batch), dtype=np.uint32)
        held = self.split.addressable_devices_indices_map(slots.shape).values()
        return np.sort(np.concatenate([slots[index] for index in held]))

    def local_indices(self, batch: BatchShape) -> np.ndarray:
        """The table in each local slot. Padding repeats a table, since an empty one has no finite gradient."""
        return self.local_slots(batch) % np.uint32(batch.tables)

    def scatter(self, local: Any) -> Any:
        """A batch over all hosts, from NumPy arrays with one entry for each of this host's slots."""
        return jax.tree.map(lambda array: jax.make_array_from_process_local_data(self.split, array), local)

    def replicate(self, tree: Any) -> Any:
        """Arrays on every device, from NumPy arrays that every host holds alike."""
        return jax.tree.map(lambda array: jax.make_array_from_process_local_data(self.replicated, array), tree)

    def abstract_batch(self, table: Any, batch: BatchShape) -> Any:
        """The shapes and types of a padded batch of such tables."""
        return jax.tree.map(lambda field: jax.ShapeDtypeStruct((self.padded(batch), *field.shape), field.dtype), table)
