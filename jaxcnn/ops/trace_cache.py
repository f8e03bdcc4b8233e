"""Traced programs on disk. JAX's cache skips compilation, but needs a trace to compute its key.

Like the compiled programs beside them, the entries are trusted as code.
"""

import contextlib
import functools
import pickle
import zlib
from collections.abc import Callable
from importlib import metadata
from pathlib import Path
from typing import Any

import jax

from jaxcnn.errors import JaxcnnError
from jaxcnn.storage.digest import compute_digest
from jaxcnn.storage.files import write_bytes

_directory: Path | None = None


def set_cache_directory(directory: Path | None) -> None:
    global _directory
    _directory = directory


@functools.cache
def _compute_code_digest() -> str:
    paths = sorted(Path(__file__).parents[1].rglob("*.py"))
    versions = [metadata.version(name) for name in ("flax", "jax", "jaxlib", "numpy", "optax")]
    return compute_digest(versions, [path.read_bytes() for path in paths])


def _call_cached(directory: Path, function: Callable[..., Any], arguments: tuple[Any, ...]) -> Any:
    leaves, structure = jax.tree.flatten(arguments)
    tracers = {i: leaf for i, leaf in enumerate(leaves) if isinstance(leaf, jax.core.Tracer)}
    signature = [jax.typeof(leaf) if i in tracers else leaf for i, leaf in enumerate(leaves)]
    environment = (_compute_code_digest(), jax.config.values, jax.default_backend())
    key = compute_digest(environment, function.__module__, structure, signature)
    path = directory / f"{function.__name__}-{key}-cache"
    output_structure: Any = None

    def call_flattened(values: list[Any]) -> list[Any]:
        nonlocal output_structure
        leaves_by_index = dict(enumerate(leaves)) | dict(zip(tracers, values, strict=True))
        result = function(*jax.tree.unflatten(structure, leaves_by_index.values()))
        outputs, output_structure = jax.tree.flatten(result)
        return outputs

    try:
        program, output_structure = pickle.loads(zlib.decompress(path.read_bytes()))
    except (OSError, zlib.error):  # The entry is missing, or fails its checksum.
        program = jax.export.export(jax.jit(call_flattened))(list(tracers.values())).serialize()
        with contextlib.suppress(JaxcnnError):  # The directory may be read-only.
            write_bytes(path, zlib.compress(pickle.dumps((program, output_structure)), level=1))
    outputs = jax.export.deserialize(program).call(list(tracers.values()))
    return jax.tree.unflatten(output_structure, outputs)


def jit_with_trace_cache(function: Callable[..., Any], **options: Any) -> Any:
    """Like `jax.jit` on one device, but reuse an earlier process's trace if a directory is set.

    `function` must run only this package's code, and must not be a closure. A static argument, or a
    static field of a pytree, is identified by its `repr`.
    """
    if (directory := _directory) is None:
        return jax.jit(function, **options)

    @functools.wraps(function)
    def call_function(*arguments: Any) -> Any:
        return _call_cached(directory, function, arguments)

    # The outputs of an exported program are committed to a device. Without `in_shardings`, passing
    # them in place of uncommitted arrays would compile a second program.
    sharding = jax.sharding.SingleDeviceSharding(jax.local_devices()[0])
    return jax.jit(call_function, in_shardings=sharding, **options)
