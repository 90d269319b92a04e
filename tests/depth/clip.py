"""Cheap pictures and a video of them, for tests that do not care what the depth is."""

import cv2
import numpy as np

from depth.geometry import Size

_FRAMES_PER_SECOND = 10
_SIZE = Size(360, 640)
_CAMERA_HEIGHT_M = 1.5
_METRES_PER_FRAME = 0.15


def draw_frame(index, size):
    """The view of a camera that drives over a chequered floor towards the horizon."""
    horizon = size.height * 2 // 5
    focal = size.width * 0.87
    pixels = np.empty((*size, 3), np.uint8)
    pixels[:horizon] = np.linspace((210, 140, 70), (245, 230, 215), horizon)[:, None]
    distance = (focal * _CAMERA_HEIGHT_M / np.arange(1, size.height - horizon + 1))[:, None]
    sideways = (np.arange(size.width) - size.width / 2) * distance / focal
    dark = (np.floor(sideways) + np.floor(distance + index * _METRES_PER_FRAME)) % 2 == 0
    pixels[horizon:] = np.where(dark[..., None], (60, 95, 70), (150, 190, 200))
    return pixels


def write_clip(path, frames=12, size=_SIZE):
    path.parent.mkdir(parents=True, exist_ok=True)
    # Motion JPEG, which every build of OpenCV can write.
    codec = cv2.VideoWriter.fourcc(*"MJPG")
    writer = cv2.VideoWriter(str(path), codec, _FRAMES_PER_SECOND, (size.width, size.height))
    assert writer.isOpened()
    for index in range(frames):
        writer.write(draw_frame(index, size))
    writer.release()
