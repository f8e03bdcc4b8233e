"""Optical flow between two frames, and the pixels at which it is reliable."""

from typing import NamedTuple

import numpy as np

from jaxcnn.images.pixels import Size, convert_to_uint8, get_size, scale_size
from jaxcnn.video.extra import import_video_module

# Larger frames have their flow estimated at this length, and enlarged.
_MAX_FLOW_LENGTH = 640
# OpenCV's DIS needs several patches along each axis.
_MIN_FLOW_LENGTH = 48
_BORDER_WIDTH = 4


class Motion(NamedTuple):
    """The position in the previous frame of each pixel of the current one."""

    source_positions: np.ndarray  # Its shape is (height, width, 2), with the column first.
    reliability: np.ndarray  # Its shape is (height, width, 1). It is 0 at a disocclusion.

    def warp_image(self, image: np.ndarray) -> np.ndarray:
        """Move `image` from the previous frame to the current one.

        A result is warped once for each later frame, so bilinear sampling would soon blur it.
        """
        cv2 = import_video_module("cv2")
        warped = cv2.remap(
            image, self.source_positions, None, cv2.INTER_LANCZOS4, borderMode=cv2.BORDER_REFLECT
        )
        return warped.reshape(image.shape)

    def compute_median_flow(self) -> np.ndarray:
        """Return the typical (column, row) displacement from a pixel to its source."""
        flow = self.source_positions - _create_position_grid(get_size(self.reliability))
        return np.median(flow[::4, ::4], (0, 1))


def _create_position_grid(size: Size) -> np.ndarray:
    rows, columns = np.indices(size, np.float32)
    return np.dstack([columns, rows])


def blur_image(image: np.ndarray, sigma: float) -> np.ndarray:
    return import_video_module("cv2").GaussianBlur(image, (0, 0), sigma).reshape(image.shape)


def _compute_flow(source_image: np.ndarray, target_image: np.ndarray) -> np.ndarray:
    """Return the displacement in pixels of each pixel of `source_image`."""
    cv2 = import_video_module("cv2")
    size = get_size(source_image)
    flow_size = np.maximum(scale_size(size, min(1, _MAX_FLOW_LENGTH / max(size))), _MIN_FLOW_LENGTH)
    gray_images = [
        cv2.resize(convert_to_uint8(image.mean(2)), flow_size[::-1], interpolation=cv2.INTER_AREA)
        for image in (source_image, target_image)
    ]
    estimator = cv2.DISOpticalFlow_create(cv2.DISOPTICAL_FLOW_PRESET_MEDIUM)
    estimator.setFinestScale(0)
    flow = cv2.resize(estimator.calc(*gray_images, None), size[::-1])
    return flow * (size / flow_size).astype(np.float32)[::-1]


def estimate_motion(previous_image: np.ndarray, image: np.ndarray) -> Motion:
    """Estimate the motion between two float RGB images of the same size.

    A pixel is reliable if it was inside the previous frame, and if the forward flow returns it to
    where it is (Sundaram, Brox and Keutzer, 2010).
    """
    backward_flow = _compute_flow(image, previous_image)
    grid = _create_position_grid(get_size(image))
    positions = grid + backward_flow
    # Padding distorts the texture along the border, which must not move into the frame.
    distances = [np.minimum(x, grid[-1, -1] - x) for x in (positions, grid)]
    is_inside = (distances[0] > np.minimum(distances[1], _BORDER_WIDTH) - 0.5).all(2, keepdims=True)
    motion = Motion(positions, is_inside.astype(np.float32))
    forward_flow = motion.warp_image(_compute_flow(previous_image, image))
    squared_errors = np.square(forward_flow + backward_flow).sum(2, keepdims=True)
    tolerances = 1 + 0.02 * np.square(backward_flow).sum(2, keepdims=True)
    consistency = (2 - squared_errors / tolerances).clip(0, 1)
    return motion._replace(reliability=motion.reliability * consistency)
