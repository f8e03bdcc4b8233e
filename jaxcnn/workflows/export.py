"""Export of a classifier or a generator as an ONNX file, which is checked against JAX."""

import contextlib
import json
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import NamedTuple

import jax
import numpy as np
from jaxtyping import Array

from jaxcnn import ops
from jaxcnn.classify.classifier import Classifier, load_model
from jaxcnn.errors import JaxcnnError, describe_value
from jaxcnn.generators.trained import TrainedGenerator, load_generator, resolve_model_path
from jaxcnn.images.pixels import Size, resize_image
from jaxcnn.storage.files import check_writable, write_bytes
from jaxcnn.types import PathLike
from jaxcnn.weights import model_file

TOLERANCE = 1e-4
_DEFAULT_GENERATOR_SIZE = (512, 512)
_GENERATOR_LENGTH_RANGE = range(16, 2049)
# A serialized model starts with its IR version, and then with this field for its producer.
_PRODUCER_FIELD = b"\x12\x06jaxcnn"


class _Export(NamedTuple):
    function: Callable[[Array], Sequence[Array]]
    size: Size
    output_names: list[str]
    metadata: dict[str, str]


def is_exported_model(path: Path) -> bool:
    with contextlib.suppress(OSError), path.open("rb") as file:
        return file.read(2 + len(_PRODUCER_FIELD)).endswith(_PRODUCER_FIELD)
    return False


def _describe_classifier(classifier: Classifier, size: Size | None) -> _Export:
    if size not in (None, (classifier.size,) * 2):
        raise JaxcnnError(f"size applies to a generator; this classifier's is {classifier.size}")

    def classify(images: Array) -> list[Array]:
        logits = classifier.model.apply(classifier.variables, images)
        return [jax.nn.softmax(logits), logits]  # type: ignore[arg-type, list-item]

    metadata = {"classes": json.dumps(classifier.classes), "resize_mode": classifier.resize_mode}
    return _Export(classify, (classifier.size,) * 2, ["probabilities", "logits"], metadata)


def _describe_generator(generator: TrainedGenerator, size: Size | None) -> _Export:
    size = size or _DEFAULT_GENERATOR_SIZE
    if len(size) != 2 or not all(length in _GENERATOR_LENGTH_RANGE for length in size):
        raise JaxcnnError(f"size is {describe_value(size)}, expected two lengths from 16 to 2048")
    model = generator.model.clone(backend=ops.REFERENCE_BACKEND)

    def generate(images: Array) -> list[Array]:
        return [jax.numpy.clip(model.apply({"params": generator.params}, images), 0, 1)]  # type: ignore[arg-type]

    return _Export(generate, size, ["stylized"], {})


def export_onnx(
    model: PathLike | Classifier | TrainedGenerator, path: PathLike, *, size: Size | None = None
) -> float:
    """Write a classifier or a generator as an ONNX file. This needs the extra `export`.

    The input "images" is float32, batch x height x width x 3 in [0, 1], with a free batch size. A
    classifier has the outputs "probabilities" and "logits", and a generator has "stylized".

    Args:
        model: A classifier or a generator, or a path that `load_model` or `load_generator` accepts.
        path: The output path. An existing file is replaced.
        size: The (height, width) of a generator's images. The default is (512, 512).

    Returns:
        The largest difference between the first outputs of onnxruntime and JAX, on random images.

    Raises:
        JaxcnnError: If the model cannot be loaded or has an unsupported operation, the difference
            exceeds 1e-4, or `path` cannot be written. No file is written then.

    Example:
        >>> jaxcnn.export_onnx("runs/pets", "pets.onnx") < 1e-4
        True
    """
    try:
        import onnx
        import onnxruntime

        from jaxcnn.weights import onnx_graph
    except ImportError:
        raise JaxcnnError("ONNX needs the export extra: pip install onnx onnxruntime") from None
    check_writable(Path(path))
    if not isinstance(model, Classifier | TrainedGenerator):
        model_path = resolve_model_path(model)
        is_classifier = model_file.read_kind(model_path) == "classifier"
        model = load_model(model_path) if is_classifier else load_generator(model_path)
    if isinstance(model, Classifier):
        export = _describe_classifier(model, size)
    else:
        export = _describe_generator(model, size)
    with ops.REFERENCE_BACKEND.set_matmul_precision():
        onnx_model = onnx_graph.convert_function(export.function, export.size, export.output_names)
        # Noise at two scales stands in for a photograph, to which pure noise is too dissimilar.
        coarse, fine = (
            np.random.default_rng(0).random((2, *shape, 3), np.float32)
            for shape in ((6, 6), export.size)
        )
        images = 0.9 * np.stack([resize_image(image, export.size) for image in coarse]) + 0.1 * fine
        expected = np.asarray(jax.jit(export.function)(images)[0])
    onnx.helper.set_model_props(onnx_model, export.metadata)
    contents = onnx_model.SerializeToString()
    options = onnxruntime.SessionOptions()
    options.log_severity_level = 3  # Only errors are logged.
    session = onnxruntime.InferenceSession(contents, options, providers=["CPUExecutionProvider"])
    actual = session.run(None, {onnx_graph.INPUT_NAME: images})[0]
    difference = float(np.abs(actual - expected).max())
    if not difference <= TOLERANCE:
        raise JaxcnnError(
            f"onnxruntime differs from JAX by {difference:.2g}, over the limit of {TOLERANCE:g}; "
            f"{path} was not written"
        )
    write_bytes(path, contents)
    return difference
