"""Data parallelism: sharding of each batch across the devices of all hosts."""

import json
from dataclasses import dataclass
from typing import Any

import jax
import numpy as np
from jax.experimental import multihost_utils
from jax.sharding import Mesh, NamedSharding, PartitionSpec
from jaxtyping import PyTree


def is_leader() -> bool:
    """Return whether this is the one process that reads and writes the run directory."""
    return jax.process_index() == 0


def broadcast_from_leader(arrays: PyTree, record: Any) -> tuple[PyTree, Any]:
    """Return the leader's `arrays` and JSON-serializable `record` in every process."""
    if jax.process_count() == 1:
        return arrays, record
    encoded_record = np.frombuffer(json.dumps(record).encode(), np.uint8)
    length = multihost_utils.broadcast_one_to_all(np.int32(len(encoded_record)))
    encoded_record = np.resize(encoded_record, int(length))
    arrays, encoded_record = multihost_utils.broadcast_one_to_all((arrays, encoded_record))
    return arrays, json.loads(encoded_record.astype(np.uint8).tobytes())


class DeviceMesh:
    """A mesh of all devices. Every process passes the same global arrays and stores its shards."""

    def __init__(self) -> None:
        mesh = Mesh(np.array(jax.devices()), ("batch",))
        self.device_count = mesh.size
        self.replicated_sharding = NamedSharding(mesh, PartitionSpec())
        self._batch_sharding = NamedSharding(mesh, PartitionSpec("batch"))

    def replicate(self, state: PyTree) -> PyTree:
        # Each array is copied, because a step donates the buffers of its state, and a buffer on a
        # CPU device may alias NumPy's memory.
        return jax.tree.map(
            lambda array: _create_global_array(np.array(array), self.replicated_sharding), state
        )

    def list_local_rows(self, row_count: int) -> np.ndarray:
        """Return the rows of a batch that `shard_batch` places on this process's devices."""
        padded_rows = np.arange(row_count + -row_count % self.device_count)
        shards = self._batch_sharding.addressable_devices_indices_map(padded_rows.shape).values()
        rows = np.concatenate([padded_rows[shard] for shard in shards])
        return rows[rows < row_count]

    def shard_batch(self, batch: PyTree) -> PyTree:
        """Shard `batch` along axis 0.

        It is padded with zeros to a multiple of `device_count`, so its examples need weights.
        """

        def shard_array(array: np.ndarray) -> jax.Array:
            if padding := -len(array) % self.device_count:
                array = np.pad(array, [(0, padding)] + [(0, 0)] * (array.ndim - 1))
            return _create_global_array(array, self._batch_sharding)

        return jax.tree.map(shard_array, batch)


@dataclass(frozen=True)
class LocalImages:
    """Images of which a batch has only the rows that this process uses. The others are zeros.

    With several hosts, each thereby decodes only its own part of a batch.
    """

    images: Any

    def __getitem__(self, indices: np.ndarray) -> np.ndarray:
        if jax.process_count() == 1:
            return self.images[indices]
        rows = DeviceMesh().list_local_rows(len(indices))
        if not len(rows):  # One image provides the shape.
            rows = np.zeros(1, int)
        local_images = self.images[indices[rows]]
        batch = np.zeros_like(local_images, shape=(len(indices), *local_images.shape[1:]))
        batch[rows] = local_images
        return batch


def _create_global_array(array: np.ndarray, sharding: NamedSharding) -> jax.Array:
    return jax.make_array_from_callback(array.shape, sharding, array.__getitem__)
