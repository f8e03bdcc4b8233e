"""Detection of faces, and the weights with which the content term preserves them."""

from typing import NamedTuple

import numpy as np
from PIL import Image

from jaxcnn.images.pixels import Size, convert_to_rgb_image, get_size, scale_size

_DETECTION_LENGTH = 448
_MIN_FACE_SIZE = 24  # The size of the cascade's window.
# Each candidate is searched again in a crop of this size, in which it spans `_CROP_FACE_SIZE`.
_CROP_SIZE = 72
_CROP_FACE_SIZE = 44
_CROP_ANGLES = (0, -15, 15)
_CROP_NEIGHBOR_COUNT = 6
# The weight of a face whose width is a quarter of the image's length. It was tuned visually.
_REFERENCE_WEIGHT = 0.6


class Face(NamedTuple):
    """The center and the size of a face, as fractions of the image's height and width."""

    center: tuple[float, float]
    size: tuple[float, float]


def detect_faces(pixels: np.ndarray) -> list[Face]:
    """Find roughly frontal faces with the LBP cascade that scikit-image ships.

    A threshold that finds tilted faces also finds many false ones. Each candidate must therefore
    be found again in several rotated and mirrored crops.
    """
    # These imports take a quarter of a second, which a run without detection does not need.
    from skimage.data import lbp_frontal_face_cascade_filename
    from skimage.feature import Cascade

    cascade = Cascade(lbp_frontal_face_cascade_filename())
    stride = max(1, max(get_size(pixels)) // (4 * _DETECTION_LENGTH))
    image = convert_to_rgb_image(pixels[::stride, ::stride]).convert("L")
    height, width = scale_size((image.height, image.width), _DETECTION_LENGTH / max(image.size))
    if min(height, width) <= _MIN_FACE_SIZE:
        return []
    image = image.resize((width, height), Image.Resampling.BILINEAR)

    def is_confirmed(row: float, column: float, size: float) -> bool:
        radius = size * _CROP_SIZE / _CROP_FACE_SIZE / 2
        box = (column - radius, row - radius, column + radius, row + radius)
        crop = image.crop(box).resize((_CROP_SIZE, _CROP_SIZE), Image.Resampling.BILINEAR)
        views = (
            np.asarray(crop.rotate(angle, Image.Resampling.BILINEAR)) for angle in _CROP_ANGLES
        )
        votes = [
            cascade.detect_multi_scale(oriented, 1.08, 1, (32, 32), (60, 60), _CROP_NEIGHBOR_COUNT)
            for view in views
            for oriented in (view, view[:, ::-1])
        ]
        # Most false candidates are small, since most windows are.
        return sum(map(bool, votes)) >= (4 if size < 1.5 * _MIN_FACE_SIZE else 2)

    min_size = (_MIN_FACE_SIZE, _MIN_FACE_SIZE)
    faces = []
    for box in cascade.detect_multi_scale(np.asarray(image), 1.15, 1, min_size, (height, width), 2):
        size = box["width"]
        row = box["r"] + size / 2
        column = box["c"] + size / 2
        if is_confirmed(row, column, size):
            faces.append(Face((row / height, column / width), (size / height, size / width)))
    return faces


def compute_face_weights(faces: list[Face], size: Size) -> np.ndarray:
    """Return weights of shape (height, width, 1), with a soft ellipse on each face.

    A smaller face has a higher weight, because a stroke covers more of it.
    """
    weights = np.zeros(size, np.float32)
    rows, columns = ((np.arange(length, dtype=np.float32) + 0.5) / length for length in size)
    for (center_row, center_column), (height, width) in faces:
        # The cascade's square omits the chin and the forehead.
        row_offsets = (rows - center_row - 0.05 * height) / (0.62 * height)
        distances = np.hypot(row_offsets[:, None], (columns - center_column) / (0.5 * width))
        peak = _REFERENCE_WEIGHT * 0.25 / min(height, width)
        np.maximum(weights, peak * np.square(((1.2 - distances) / 0.6).clip(0, 1)), out=weights)
    return weights[..., None]
