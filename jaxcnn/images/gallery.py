"""The public-domain paintings that ship with the package, which a style may name."""

import os
from pathlib import Path
from typing import Any, NamedTuple

from jaxcnn.errors import JaxcnnError


class GalleryEntry(NamedTuple):
    title: str
    artist: str
    year: str


ENTRIES = {
    "starry-night": GalleryEntry("The Starry Night", "Van Gogh", "1889"),
    "scream": GalleryEntry("The Scream", "Munch", "1893"),
    "great-wave": GalleryEntry("The Great Wave", "Hokusai", "c. 1831"),
    "shipwreck": GalleryEntry("The Shipwreck", "Turner", "c. 1805"),
    "composition-vii": GalleryEntry("Composition VII", "Kandinsky", "1913"),
    "woman-with-a-hat": GalleryEntry("Woman with a Hat", "Matisse", "1905"),
}


def get_image_path(name: str) -> Path:
    return Path(__file__).with_name("paintings") / f"{name}.jpg"


def resolve_style(source: Any) -> Any:
    """Return the path of the painting that `source` names, or else `source`. A file comes first."""
    if not isinstance(source, str | os.PathLike) or os.path.lexists(source):
        return source
    name = os.fspath(source)
    if name in ENTRIES:
        return get_image_path(name)
    if name.replace("-", "").replace("_", "").isalnum():
        raise JaxcnnError(f"style {name} is neither a file nor one of {', '.join(ENTRIES)}")
    return source
