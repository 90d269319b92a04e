"""A short generated video, for trying the pipeline with no camera: `python -m depth.sample_clip FILE.avi`."""

from pathlib import Path

import cv2
import numpy as np
import typer

from depth.errors import DepthError
from depth.geometry import Size
from depth.results.formats import Pixels

_FRAMES_PER_SECOND = 10
_SIZE = Size(360, 640)
_CAMERA_HEIGHT_M = 1.5
_METRES_PER_FRAME = 0.15


def draw_frame(index: int, size: Size) -> Pixels:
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


def write_clip(path: Path, frames: int = 12, size: Size = _SIZE) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    # Motion JPEG, which every build of OpenCV can write.
    codec = cv2.VideoWriter.fourcc(*"MJPG")
    writer = cv2.VideoWriter(str(path), codec, _FRAMES_PER_SECOND, (size.width, size.height))
    if not writer.isOpened():
        raise DepthError(f"cannot write {path}; name a .avi file in a folder that you may write to")
    for index in range(frames):
        writer.write(draw_frame(index, size))
    writer.release()


def main(path: Path) -> None:
    """Write a short generated video to PATH, which ends in .avi."""
    try:
        write_clip(path)
    except (DepthError, OSError) as error:
        raise SystemExit(f"error: {error}") from error


if __name__ == "__main__":
    typer.run(main)
