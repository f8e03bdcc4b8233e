"""Grad-CAM (Selvaraju et al., 2017): the regions of an image that raise a class's logit."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp
import matplotlib
import numpy as np
from jaxtyping import Array, PyTree

from jaxcnn import ops
from jaxcnn.classify.classifier import Classifier
from jaxcnn.errors import JaxcnnError, join_names
from jaxcnn.images.display import encode_png
from jaxcnn.images.pixels import Resampling, convert_to_rgb_image, resize_image, scale_size
from jaxcnn.images.read import ImageSource, read_pixels
from jaxcnn.models.layers import FeatureMap

_OVERLAY_LENGTH = 320


@dataclass(frozen=True)
class Explanation:
    """The result of `explain`. A notebook displays its overlay.

    Attributes:
        class_name: The class that is explained.
        probability: The classifier's probability for that class.
        heatmap: The Grad-CAM at the resolution of the feature map. Its maximum is 1, unless no
            region raises the logit, in which case it is all zeros.
        image: The float32 image, resized to 320 pixels along its longer dimension.
        overlay: `image` with `heatmap` drawn over the part that the classifier sees.
    """

    class_name: str
    probability: float
    heatmap: np.ndarray = field(repr=False)
    image: np.ndarray = field(repr=False)
    overlay: np.ndarray = field(repr=False)

    def _repr_png_(self) -> bytes:
        return encode_png(self.overlay)


def _apply_intercepted(
    model: Any, variables: PyTree, images: Array, on_feature_map: Callable[[Any, Array], Array]
) -> Array:
    """Apply `model`, with `on_feature_map(module, output)` in place of each feature map."""

    def intercept_call(call: Callable[..., Any], args: Any, kwargs: Any, context: Any) -> Any:
        output = call(*args, **kwargs)
        is_feature_map = getattr(output, "ndim", 0) == 4 and min(output.shape[1:3]) > 1
        return on_feature_map(context.module, output) if is_feature_map else output

    with nn.intercept_methods(intercept_call):
        return model.apply(variables, images)


@jax.jit(static_argnums=0)
def _compute_grad_cam(
    model: Any, variables: PyTree, images: Array, label: int
) -> tuple[Array, Array]:
    """Return the heatmap of the one image in `images` for `label`, and the probabilities.

    A negative `label` selects the most probable class. The feature map is the output of the last
    block of a built-in network, or of the last submodule of a user's own that returns one.
    """
    outputs: list[tuple[bool, Array]] = []

    def record_output(module: nn.Module, output: Array) -> Array:
        outputs.append((isinstance(module, FeatureMap), output))
        return output

    logits = _apply_intercepted(model, variables, images, record_output)[0]
    if not outputs:
        raise JaxcnnError("the network has no feature map of at least 2x2 to explain")
    selected_index = max(range(len(outputs)), key=lambda index: (outputs[index][0], index))
    features = outputs[selected_index][1]

    def compute_logit(features: Array) -> Array:
        replacements = iter([None] * selected_index + [features])

        def replace_output(module: nn.Module, output: Array) -> Array:
            replacement = next(replacements, None)
            return output if replacement is None else replacement

        selected_label = jnp.where(label < 0, logits.argmax(), label)
        return _apply_intercepted(model, variables, images, replace_output)[0, selected_label]

    channel_weights = jax.grad(compute_logit)(features)[0].mean((0, 1))
    heatmap = jax.nn.relu(features[0] @ channel_weights)
    return heatmap / (heatmap.max() + 1e-30), jax.nn.softmax(logits)


def _draw_overlay(image: np.ndarray, heatmap: np.ndarray, resize_mode: str) -> np.ndarray:
    height, width, _ = image.shape
    size = (min(height, width),) * 2 if resize_mode == "crop" else (height, width)
    heat = resize_image(heatmap[..., None], size, Resampling.BILINEAR)
    colors = matplotlib.colormaps["inferno"](heat[..., 0])[..., :3]
    overlay = image.mean(2, keepdims=True).repeat(3, 2)
    top = (height - size[0]) // 2
    left = (width - size[1]) // 2
    region = overlay[top : top + size[0], left : left + size[1]]
    region += 0.55 * (colors - region)
    return overlay


def explain(
    classifier: Classifier, image: ImageSource, class_name: str | None = None
) -> Explanation:
    """Show which regions of an image raise the logit of a class, with Grad-CAM.

    Args:
        classifier: The result of `load_model`, or `TrainResult.classifier`.
        image: A path, a PIL image or an array, of any size.
        class_name: One of `classifier.classes`, or None for the predicted class.

    Returns:
        The heatmap, and the image with the heatmap drawn over it.

    Raises:
        JaxcnnError: If the image cannot be read, the class is unknown, or the network has no
            feature map.

    Example:
        >>> explanation = jaxcnn.explain(jaxcnn.load_model("runs/pets"), "content.png", "cat")
        >>> jaxcnn.save_image(explanation.overlay, "why-cat.png")
    """
    classes = classifier.classes
    if class_name is not None and class_name not in classes:
        raise JaxcnnError(
            f"the model has no class {class_name!r}; it knows {join_names(classes, 20)}"
        )
    rgb_image = convert_to_rgb_image(read_pixels(image))
    inputs = classifier.preprocessing.apply(rgb_image)[None]
    label = -1 if class_name is None else classes.index(class_name)
    heatmap, probabilities = ops.copy_to_host(
        _compute_grad_cam(classifier.model, classifier.variables, inputs, label)
    )
    label = int(probabilities.argmax()) if label < 0 else label
    size = scale_size(rgb_image.size[::-1], _OVERLAY_LENGTH / max(rgb_image.size))
    thumbnail = resize_image(np.asarray(rgb_image), size, Resampling.BICUBIC)
    overlay = _draw_overlay(thumbnail, heatmap, classifier.resize_mode)
    return Explanation(classes[label], float(probabilities[label]), heatmap, thumbnail, overlay)
