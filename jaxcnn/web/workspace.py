"""The files, the loaded models and the running calls that all of the page's tabs share."""

import filecmp
import queue
import shutil
import tempfile
import threading
import weakref
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from jaxcnn.images import gallery
from jaxcnn.images.pixels import convert_to_uint8
from jaxcnn.storage.files import atomic_write, generate_numbered_paths
from jaxcnn.style.optimization.cache import StyleCache
from jaxcnn.style.optimization.stylizer import Stylizer
from jaxcnn.types import PathLike

_MAX_DISPLAY_LENGTH = 1280


class Workspace:
    def __init__(
        self,
        output_directory: Path,
        cache_directory: Path,
        config: PathLike | None,
        weights: PathLike | None,
    ) -> None:
        self.output_directory = output_directory
        self.config = config
        self.weights = weights
        self.style_cache = StyleCache()
        self._cache_directory = cache_directory
        self._worker = ThreadPoolExecutor(1)
        self._cancel_events: weakref.WeakSet[threading.Event] = weakref.WeakSet()
        self._input_lock = threading.Lock()
        # This reports invalid weights or settings before the page opens.
        Stylizer(
            next(iter(gallery.ENTRIES)), config, weights=weights, cache=self.style_cache
        ).load()

    def store_input(self, upload_path: PathLike) -> Path:
        """Keep an upload's bytes under its own name, so that a result's command can name it."""
        name = Path(upload_path).name
        with self._input_lock:
            for path in generate_numbered_paths(self.output_directory / "inputs" / name):
                if not path.exists():
                    with Path(upload_path).open("rb") as upload, atomic_write(path) as file:
                        shutil.copyfileobj(upload, file)
                if filecmp.cmp(upload_path, path, shallow=False):
                    break
        return path

    def create_cache_path(self, name: str) -> Path:
        """Return a path that the server may send, and whose address no other tab can guess."""
        return Path(tempfile.mkdtemp(dir=self._cache_directory), name)

    def publish_file(self, path: Path) -> str:
        return str(shutil.copyfile(path, self.create_cache_path(path.name)))

    def publish_image(self, pixels: np.ndarray) -> str:
        """Return the path of a reduced copy for display."""
        image = Image.fromarray(convert_to_uint8(pixels))
        image.thumbnail((_MAX_DISPLAY_LENGTH, _MAX_DISPLAY_LENGTH))
        path = self.create_cache_path("preview.webp")
        image.save(path, quality=92, method=0)
        return str(path)

    def stream_call(
        self, function: Callable[[Callable[[Any], None]], object], cancel: threading.Event
    ) -> Iterator[Any]:
        """Run `function` in the worker thread, and yield each value that it passes to its argument.

        Cancellation ends the iteration, and closing the iterator cancels the call.
        """
        self._cancel_events.add(cancel)
        values: queue.SimpleQueue[Any] = queue.SimpleQueue()
        future = self._worker.submit(function, values.put)
        future.add_done_callback(values.put)
        try:
            yield from iter(values.get, future)
        except GeneratorExit:
            cancel.set()
            raise
        if not isinstance(future.exception(), KeyboardInterrupt):
            future.result()

    def cancel_all(self) -> None:
        for event in list(self._cancel_events):
            event.set()
        self._worker.shutdown()
