"""The commands' persistent compilation cache, with a size limit and removal of corrupt entries.

JAX's own eviction is disabled: it permanently stops caching once an entry lacks its -atime file,
and it finds no entries under a path that contains brackets.
"""

import contextlib
import os
import re
import warnings
from pathlib import Path
from typing import Any

import platformdirs

_DEFAULT_MAX_BYTES = 2**30
_ENTRY_SUFFIX = "-cache"
_ERROR_PATTERN = r"Error (reading|writing) persistent compilation cache entry for '(.+?)'"


def enable_compilation_cache() -> None:
    import jax

    from jaxcnn.ops import trace_cache

    jax.config.update("jax_persistent_cache_min_compile_time_secs", 0)
    parent = os.environ.get("JAX_COMPILATION_CACHE_DIR")
    if parent is not None and (not parent or "://" in parent):
        return  # The cache is disabled, or is in remote storage.
    # Use a subdirectory, so that pruning never removes another program's entries.
    default_directory = platformdirs.user_cache_path("jaxcnn") / "compiled"
    directory = Path(parent, "jaxcnn") if parent else default_directory
    max_bytes = int(os.environ.get("JAX_COMPILATION_CACHE_MAX_SIZE", _DEFAULT_MAX_BYTES))
    if max_bytes >= 0:
        prune_entries(directory, max_bytes)
    jax.config.update("jax_compilation_cache_dir", str(directory) if max_bytes else None)
    jax.config.update("jax_compilation_cache_max_size", -1)
    trace_cache.set_cache_directory(directory if max_bytes else None)
    _delete_entries_on_error(directory)


def prune_entries(directory: Path, max_bytes: int) -> None:
    """Delete the least recently used entries beyond `max_bytes`."""
    # The directory may be missing or read-only, or another process may be pruning it.
    with contextlib.suppress(OSError):
        entries = {path: path.stat() for path in directory.glob(f"*{_ENTRY_SUFFIX}")}
        last_used = {path: max(stat.st_atime, stat.st_mtime) for path, stat in entries.items()}
        total_bytes = 0
        for path in sorted(entries, key=last_used.__getitem__, reverse=True):
            total_bytes += entries[path].st_size
            if total_bytes > max_bytes:
                path.unlink()


def _delete_entries_on_error(directory: Path) -> None:
    """Install a warning handler that deletes the corrupt entries in `directory`.

    JAX warns about a corrupt entry and recompiles, but never replaces an existing file. The warning
    names the program and not the cache key, so all entries of that program are deleted.
    """
    original_show_warning = warnings.showwarning

    def show_warning(message: Warning | str, *args: Any, **kwargs: Any) -> None:
        match = re.match(_ERROR_PATTERN, str(message))
        if not match:
            return original_show_warning(message, *args, **kwargs)
        program_name = match[2]
        with contextlib.suppress(OSError):
            for path in directory.iterdir():
                if path.name.startswith(f"{program_name}-"):
                    path.unlink()

    warnings.filterwarnings("always", _ERROR_PATTERN)
    warnings.showwarning = show_warning
