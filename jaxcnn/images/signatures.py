"""Recognition, by their first bytes, of the files that Pillow does not open."""

import contextlib
from pathlib import Path

HEADER_LENGTH = 12

_HEIF_BRANDS = (b"heic", b"heix", b"heim", b"heis", b"hevc", b"hevx", b"mif1", b"msf1")
_AVIF_BRANDS = (b"avif", b"avis")
# RAW signatures: Olympus, Panasonic and Fujifilm at offset 0, and Canon's two formats at offset 8.
_RAW_PREFIXES = (b"IIRO", b"IIRS", b"MMOR", b"IIU\0", b"FUJIFILM")
_RAW_BRANDS = (b"CR\2\0", b"crx ")
# A QuickTime file may start with any of these boxes, and an MP4 file starts with the first.
_FIRST_BOXES = (b"ftyp", b"moov", b"mdat", b"wide", b"free")
_MATROSKA_PREFIX = b"\x1a\x45\xdf\xa3"


def is_heif(header: bytes) -> bool:
    return header[8:] in _HEIF_BRANDS


def is_camera_raw(header: bytes) -> bool:
    return header.startswith(_RAW_PREFIXES) or header[8:] in _RAW_BRANDS


def get_video_format(header: bytes) -> str | None:
    """Return FFmpeg's name for the demuxer of MP4 and MOV, or of WebM and MKV, or else None."""
    if header.startswith(_MATROSKA_PREFIX):
        return "matroska"
    is_image = header[8:] in (*_HEIF_BRANDS, *_AVIF_BRANDS, *_RAW_BRANDS)
    return "mov" if header[4:8] in _FIRST_BOXES and not is_image else None


def detect_video_format(path: Path) -> str | None:
    with contextlib.suppress(OSError), path.open("rb") as file:
        return get_video_format(file.read(HEADER_LENGTH))
    return None
