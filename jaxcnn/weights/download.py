"""Downloading and caching pretrained weights from the Hugging Face hub."""

import json
from pathlib import Path
from typing import NamedTuple

import safetensors

from jaxcnn.errors import Argument, JaxcnnError
from jaxcnn.storage import hub
from jaxcnn.storage.files import atomic_write

_FILENAME = "model.safetensors"


class RemoteWeights(NamedTuple):
    repository: str
    revision: str = "main"
    sha256: str | None = None  # The checksum of the downloaded bytes.
    byte_count: int | None = None  # The length of the prefix to download; None for the whole file.


REMOTE_WEIGHTS = {
    "vgg16": RemoteWeights(
        "timm/vgg16.tv_in1k",
        "b8d8aa2dd860af9233c8c67385a8097fd6c35d3f",
        "d7d175e1efcf3c245e9f8f2dd2643071784a0867e18e7ace320ddc2836fae3ff",
        # The header's length field, the header, and the tensors of the convolutions.
        byte_count=8 + 2802 + 58_858_752,
    ),
    "vgg19": RemoteWeights("timm/vgg19.tv_in1k"),
    "resnet18": RemoteWeights(
        "timm/resnet18.a1_in1k",
        "491b427b45c94c7fb0e78b5474cc919aff584bbf",
        "80c49dee3da4822c009c5a7fe591e9223c5a2cfcf95a4067ca4dfb5a7b89c612",
    ),
    "resnet50": RemoteWeights(
        "timm/resnet50.a1_in1k",
        "767268603ca0cb0bfe326fa87277f19c419566ef",
        "773525d5821de224f8f30c33377b7a795d7863e08522698200d3217d3f2a41bb",
    ),
    "dinov2-small": RemoteWeights(
        "facebook/dinov2-small",
        "ed25f3a31f01632728cabb09d1542f84ab7b0056",
        "ae1e99fcefd534ed978cdeb8326f08030c96e28b7a81ffcbc98a857c84d14be1",
    ),
}


def download_weights(network: str) -> Path:
    """Return the path of `network`'s safetensors file, downloading it unless it is cached."""
    from huggingface_hub import constants, hf_hub_url, try_to_load_from_cache

    remote = REMOTE_WEIGHTS[network]
    # The hub's own cache must contain only complete files; derived files go in its assets
    # directory.
    directory = Path(constants.HF_ASSETS_CACHE, "jaxcnn", network, remote.revision)
    path = directory / _FILENAME
    for candidate in (
        path,
        try_to_load_from_cache(remote.repository, _FILENAME, revision=remote.revision),
        try_to_load_from_cache(remote.repository, _FILENAME),
    ):
        if isinstance(candidate, str | Path) and _is_complete(Path(candidate)):
            return Path(candidate)
    url = hf_hub_url(remote.repository, _FILENAME, revision=remote.revision)
    try:
        with hub.lock_directory(directory):
            if not _is_complete(path):
                _download_tensors(url, path, f"{network}'s weights", remote)
    except hub.DownloadError as error:
        raise JaxcnnError(
            f"cannot download {network}'s weights ({error}). Try again, or fetch {url} elsewhere "
            "and pass it as ",
            Argument("weights"),
        ) from error
    return path


def _is_complete(path: Path) -> bool:
    """Return whether `path` is a safetensors file with the length that its header declares."""
    try:
        with safetensors.safe_open(path, "numpy"):
            return True
    except (OSError, safetensors.SafetensorError):
        return False


def _download_tensors(url: str, path: Path, label: str, remote: RemoteWeights) -> None:
    download_path = path.with_suffix(".download")
    hub.download_file(url, download_path, label, byte_count=remote.byte_count, sha256=remote.sha256)
    try:
        if remote.byte_count is not None:
            _write_complete_tensors(download_path.read_bytes(), path)
        elif _is_complete(download_path):
            download_path.replace(path)
        else:
            raise hub.DownloadError("the response is not a safetensors file")
    finally:
        download_path.unlink(missing_ok=True)


def _write_complete_tensors(prefix: bytes, path: Path) -> None:
    """Write `prefix` of a safetensors file as a valid file. It must end on a tensor boundary."""
    header_length = int.from_bytes(prefix[:8], "little")
    data = memoryview(prefix)[8 + header_length :]
    header = {
        name: entry
        for name, entry in json.loads(prefix[8 : 8 + header_length]).items()
        if name == "__metadata__" or entry["data_offsets"][1] <= len(data)
    }
    encoded_header = json.dumps(header).encode()
    encoded_header += b" " * (-len(encoded_header) % 8)  # Aligns the tensors to 8 bytes.
    with atomic_write(path) as file:
        file.write(len(encoded_header).to_bytes(8, "little") + encoded_header)
        file.write(data)
