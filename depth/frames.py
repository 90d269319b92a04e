"""Decides whether an image and its calibration can give metric depth."""

import math

from depth.errors import UnusableFrameError
from depth.geometry import Focal
from depth.processing.base import RED_CHANNEL
from rosbuf.msg import CameraInfo, Image

# Keeps the kernels' 32-bit pixel indices far from overflow.
LONGEST_CAMERA_SIDE = 16384


def check_image(image: Image) -> None:
    """Raises UnusableFrameError. Whether step and data fit the size is for the read handle to check."""
    if image.encoding not in RED_CHANNEL:
        raise UnusableFrameError(
            f"the encoding '{image.encoding}' is not supported; publish {' or '.join(RED_CHANNEL)}"
        )
    if not all(0 < side <= LONGEST_CAMERA_SIDE for side in (image.height, image.width)):
        raise UnusableFrameError(
            f"the image is {image.width}x{image.height}; each side must be 1 to {LONGEST_CAMERA_SIDE} pixels"
        )


def focal_of(info: CameraInfo, image: Image) -> Focal:
    """Raises UnusableFrameError where the calibration would give depth in something other than metres."""
    focal = Focal(float(info.k[0]), float(info.k[4]))
    if not all(math.isfinite(length) and length > 0 for length in focal):
        raise UnusableFrameError(
            f"CameraInfo has fx = {focal.x} and fy = {focal.y}, which give no scale; calibrate the camera"
        )
    if (info.width, info.height) not in ((image.width, image.height), (0, 0)):
        raise UnusableFrameError(
            f"CameraInfo is for {info.width}x{info.height} but the image is {image.width}x{image.height}; "
            "publish the calibration for the image's size"
        )
    return focal
