"""What the stylizers of one process can share."""

from collections import OrderedDict
from collections.abc import Callable, Hashable
from dataclasses import dataclass, field
from typing import Any, TypeVar

T = TypeVar("T")

_MAX_VALUE_COUNT = 150  # The largest, a style's statistics at one size, takes about 2.5 MB.


@dataclass(eq=False)
class StyleCache:
    """Keeps the loaded weights, and what was computed from recent images, between calls.

    Pass one instance as `cache` to each call of an interactive program. The first calls then
    compile more programs, and later ones are faster. Results change only by rounding.

    Attributes:
        networks: The loaded networks. Clear it to free their memory.
        values: The statistics of styles and the faces of content images, the most recent last.

    Example:
        >>> cache = jaxcnn.StyleCache()
        >>> for style in ("style.png", "starry-night"):
        ...     result = jaxcnn.stylize("content.png", style, "photo", steps=1, cache=cache)
        >>> len(cache.networks)
        1
    """

    networks: dict[Any, Any] = field(default_factory=dict, repr=False)
    values: OrderedDict[Hashable, Any] = field(default_factory=OrderedDict, repr=False)


def get_cached_value(cache: StyleCache, key: Hashable, compute: Callable[[], T]) -> T:
    """Return the value for `key`, and compute it first if it is not among the recent ones."""
    value = cache.values.pop(key, None)
    value = compute() if value is None else value
    cache.values[key] = value
    if len(cache.values) > _MAX_VALUE_COUNT:
        cache.values.popitem(last=False)
    return value
