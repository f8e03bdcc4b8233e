"""A trained classifier, and the serialization of its model file."""

import functools
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, cast

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, PyTree

from jaxcnn import ops
from jaxcnn.classify.config import Architecture
from jaxcnn.classify.custom import CustomNetwork
from jaxcnn.classify.networks import build_network
from jaxcnn.data.dataset import Origin, Split
from jaxcnn.data.duplicates import SIGNATURE_LENGTH
from jaxcnn.data.listing import Listing
from jaxcnn.errors import JaxcnnError
from jaxcnn.images.pixels import Preprocessing, ResizeMode
from jaxcnn.images.read import ImageSource, is_single_image
from jaxcnn.models.network import Network
from jaxcnn.models.vgg import Variables
from jaxcnn.ops.compilation import TopLevelProgram
from jaxcnn.training.prefetch import prefetch_iterator
from jaxcnn.types import PathLike
from jaxcnn.validation import suggest_channels_last
from jaxcnn.weights import model_file

# Below this image count, the reference backend is faster, because it compiles faster.
_MIN_IMAGES_FOR_DEVICE_BACKEND = 256
_STORED_CROP_NAMES: dict[ResizeMode, str] = {"crop": "central square", "stretch": "none"}


@functools.partial(TopLevelProgram, workload="long", static_argnums=0)
def _apply_model(model: nn.Module, variables: Variables, images: ArrayLike) -> Array:
    return jnp.asarray(model.apply(variables, ops.convert_to_unit_range(images)))


def compute_outputs(
    model: nn.Module, variables: Variables, split: Split, image_size: int
) -> np.ndarray:
    """Return the output of `model` for each image of `split`, in order."""
    variables = jax.device_put(variables)
    batch_size = 64 if image_size <= 64 else 16
    batches = prefetch_iterator(split.iterate_batches(batch_size))
    outputs = [ops.copy_to_host(_apply_model(model, variables, batch.images)) for batch in batches]
    return np.concatenate(outputs)[: len(split.labels)]


def compute_variable_shapes(architecture: Architecture, class_count: int) -> PyTree:
    model = build_network(
        classes=class_count, backend=ops.REFERENCE_BACKEND, **architecture.model_dump()
    )
    image = jax.ShapeDtypeStruct((1, architecture.size, architecture.size, 3), jnp.float32)
    variables = jax.eval_shape(model.init, jax.random.key(0), image)
    return jax.tree.map(lambda variable: variable.shape, variables)


@dataclass(frozen=True)
class Classifier:
    """A trained classifier, from `train` or `load_model`.

    Attributes:
        architecture: The settings that determine the network's layers.
        variables: The Flax variables of `model`.
        classes: The class names, in the order of the logits.
        origin: The fingerprint, split and image signatures of the training data, with which
            `evaluate` excludes training images.
        resize_mode: How an image becomes a square: "stretch" or "crop".
        custom_network: The user's own module as its attribute `module`, or None.
    """

    architecture: Architecture
    variables: Variables = field(repr=False)
    classes: tuple[str, ...]
    origin: Origin = field(repr=False)
    resize_mode: ResizeMode
    custom_network: CustomNetwork | None = field(default=None, repr=False)

    @functools.cached_property
    def model(self) -> Network:
        """The Flax module, on the reference backend."""
        return self._build_model(ops.REFERENCE_BACKEND)

    def _build_model(self, backend: ops.Backend) -> Network:
        if self.custom_network is not None:
            return cast(Network, self.custom_network)
        settings = self.architecture.model_dump()
        return build_network(classes=len(self.classes), backend=backend, **settings)

    @property
    def size(self) -> int:
        """The width and height of the network's input, in pixels."""
        return int(self.architecture.size)

    @property
    def preprocessing(self) -> Preprocessing:
        """The resizing that `predict` applies, which is that of training."""
        return Preprocessing(self.size, self.resize_mode)

    def __call__(self, images: ArrayLike) -> Array:
        """Compute logits without resizing. This works under `jit`, `grad` and `vmap`.

        Args:
            images: An image of shape (size, size, 3) or a batch of them, as uint8 or as floats in
                [0, 1]. A network with the setting `pyramid` also accepts other sizes.

        Returns:
            The logits, with the batch axes of `images` followed by the class axis.

        Raises:
            JaxcnnError: If the shape, dtype or value range of `images` is invalid.
        """
        pixels = ops.convert_to_unit_range(images)
        shape = pixels.shape
        accepts_any_size = self.architecture.pyramid and len(shape) >= 3
        expected = (*shape[-3:-1], 3) if accepts_any_size else (self.size, self.size, 3)
        if shape[-3:] != expected:
            remedy = suggest_channels_last(shape) or "; predict accepts any size"
            raise JaxcnnError(f"this model takes shape {expected}, not {shape}{remedy}")
        return _apply_model(self.model, self.variables, pixels)

    def compute_probabilities(self, split: Split, *, backend: str = "auto") -> np.ndarray:
        """Compute the class probabilities of every image in a split.

        Args:
            split: Images that are already resized to `size`, such as `load_dataset(...).test`.
            backend: The name of a backend, as in `select_backend`. All compute in float32 here.

        Returns:
            An array of shape (image count, class count).
        """
        if backend == "auto" and len(split.labels) < _MIN_IMAGES_FOR_DEVICE_BACKEND:
            backend = "reference"
        model = self._build_model(ops.select_backend(backend, "float32"))
        logits = compute_outputs(model, self.variables, split, self.size)
        return np.asarray(jax.nn.softmax(logits))

    def predict(
        self, images: ImageSource | Sequence[ImageSource], *, backend: str = "auto"
    ) -> np.ndarray:
        """Resize images as in training, and compute their class probabilities.

        Args:
            images: A path, a PIL image or an array, or a sequence of them. Any size is accepted.
            backend: The name of a backend, as in `select_backend`. All compute in float32 here.

        Returns:
            An array of shape (class count,) for one image, or (image count, class count) for a
            sequence.

        Raises:
            JaxcnnError: If an image cannot be read.

        Example:
            >>> classifier = jaxcnn.load_model("runs/pets")
            >>> classifier.predict(["content.png", "style.png"]).shape
            (2, 2)
        """
        if is_single_image(images):
            return self.predict([images], backend=backend)[0]
        listing = Listing.from_images(cast(Sequence, images))
        return self.compute_probabilities(listing.stream(self.preprocessing), backend=backend)

    def save(self, path: PathLike) -> None:
        """Write a model file that `load_model` reads.

        Args:
            path: The path of the .safetensors file. An existing file is replaced.

        Raises:
            JaxcnnError: If `path` cannot be written.
        """
        origin = self.origin
        description = {
            "kind": "classifier",
            "architecture": self.architecture.model_dump(),
            "preprocessing": {
                "size": self.size,
                "crop": _STORED_CROP_NAMES[self.resize_mode],
                "resampling": "bicubic",
                "color": "sRGB",
                "range": [0, 1],
            },
            "classes": self.classes,
            "data": {
                "fingerprint": origin.fingerprint,
                "held_out": origin.holdout_fraction,
                "seed": origin.seed,
            },
        }
        tensors = dict(self.variables)
        if origin.signatures is not None:
            tensors["data"] = {"signatures": origin.signatures}
        model_file.write_model(path, tensors, description)


def load_model(path: PathLike, network: nn.Module | None = None) -> Classifier:
    """Load a trained classifier.

    Args:
        path: A model file, or a run directory that contains `model.safetensors`.
        network: The module that `train` received as `network`, if it was your own. A model file
            holds no code.

    Returns:
        The classifier.

    Raises:
        JaxcnnError: If the file is missing or damaged, or is not a classifier's model file, or
            `network` is missing or does not match the file.

    Example:
        >>> jaxcnn.load_model("runs/pets").classes
        ('cat', 'dog')
    """
    if Path(path).is_dir():
        path = Path(path, "model.safetensors")
    variables, description = model_file.read_model(path, "classifier")
    try:
        architecture = Architecture.load(**description["architecture"]).resolve_defaults()
        classes = tuple(map(str, description["classes"]))
        origin = _read_origin(description["data"], variables.pop("data", None))
        resize_modes = {crop: mode for mode, crop in _STORED_CROP_NAMES.items()}
        resize_mode = resize_modes[description["preprocessing"]["crop"]]
        is_custom = architecture.network == "custom"
        expected_shapes = {} if is_custom else compute_variable_shapes(architecture, len(classes))
    except (ArithmeticError, JaxcnnError, LookupError, TypeError, ValueError) as error:
        raise JaxcnnError(f"{path} has a damaged description: {error!r}") from error
    if is_custom and network is None:
        raise JaxcnnError(
            f"{path} was trained with its own Flax module; in Python, pass that as network"
        )
    if network is not None and not is_custom:
        raise JaxcnnError(f"{path} is a {architecture.network} network, so it takes no module")
    if network is None:
        model_file.check_variables(path, variables, expected_shapes)
        return Classifier(architecture, variables, classes, origin, resize_mode)
    custom_network = CustomNetwork(network)
    shapes = custom_network.compute_variable_shapes(int(architecture.size), len(classes))
    variables = {"params": {}} | variables
    if mismatch := model_file.find_shape_mismatch(variables, jax.tree.map(np.shape, shapes)):
        raise JaxcnnError(f"{path} does not match {type(network).__name__}: {mismatch}")
    return Classifier(architecture, variables, classes, origin, resize_mode, custom_network)


def _read_origin(stored: dict[str, Any], tensors: dict[str, np.ndarray] | None) -> Origin:
    signatures = None
    if tensors is not None:
        signatures = np.asarray(tensors["signatures"], np.float16)
        if signatures.shape[1:] != (SIGNATURE_LENGTH,) or not np.isfinite(signatures).all():
            raise ValueError(f"data/signatures must be finite, with {SIGNATURE_LENGTH} columns")
    return Origin(stored["fingerprint"], float(stored["held_out"]), int(stored["seed"]), signatures)
