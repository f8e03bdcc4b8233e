"""Memory limit checks, and device-to-host copies that report failed allocations."""

import contextlib
import sys
from collections.abc import Iterator
from pathlib import Path

import jax
import psutil
from jaxtyping import PyTree

from jaxcnn.errors import JaxcnnError


def copy_to_host(arrays: PyTree) -> PyTree:
    """Wait for `arrays`, then copy them to the host.

    Without the wait, `jax.device_get` hangs or aborts if a CPU allocation has failed.
    """
    return jax.device_get(jax.block_until_ready(arrays))


def check_memory(state_bytes: float, batch_bytes: float, settings: str) -> None:
    """Raise a JaxcnnError that names `settings` if the work exceeds the device's memory.

    Both counts are lower bounds. Every device holds the state, and the devices divide the batch.
    """
    required_bytes = state_bytes + batch_bytes / jax.device_count()
    limit_bytes = get_memory_limit()
    if required_bytes > limit_bytes:
        raise JaxcnnError(
            f"these settings need at least {required_bytes / 1e9:,.1f} GB of memory, but the "
            f"limit here is {limit_bytes / 1e9:.1f} GB; lower {settings}"
        )


def get_memory_limit() -> int:
    """Return the memory limit in bytes of the accelerator, or of this process without one."""
    statistics = jax.local_devices()[0].memory_stats() or {}
    return statistics.get("bytes_limit") or min(_list_host_limits())


def get_free_memory() -> int:
    """Return `get_memory_limit`, less the bytes that an accelerator's arrays occupy."""
    statistics = jax.local_devices()[0].memory_stats() or {}
    return get_memory_limit() - statistics.get("bytes_in_use", 0)


def _list_host_limits() -> Iterator[int]:
    swap_bytes = psutil.swap_memory().total
    yield psutil.virtual_memory().total + swap_bytes
    if sys.platform != "linux":
        return
    for resource in (psutil.RLIMIT_AS, psutil.RLIMIT_DATA):
        soft_limit, _ = psutil.Process().rlimit(resource)
        if soft_limit != psutil.RLIM_INFINITY:
            yield soft_limit
    for path in _list_cgroup_limit_files():
        with contextlib.suppress(OSError, ValueError):  # The file is absent, or contains "max".
            yield int(path.read_text()) + swap_bytes


def _list_cgroup_limit_files() -> Iterator[Path]:
    """Yield the cgroup v1 and v2 limit files of this process's groups and their ancestors."""
    with contextlib.suppress(OSError):
        for line in Path("/proc/self/cgroup").read_text().splitlines():
            _, controllers, group = line.split(":", 2)
            if controllers in ("", "memory"):
                filename = "memory.limit_in_bytes" if controllers else "memory.max"
                group_path = Path(group.lstrip("/"))
                for directory in (group_path, *group_path.parents):
                    yield Path("/sys/fs/cgroup", controllers, directory, filename)
