"""Frames from files: one image, a folder of images, or a video."""

import os
from collections.abc import Iterator
from pathlib import Path
from typing import Protocol, cast

import cv2
import numpy as np
from numpy.typing import NDArray

from depth.errors import DepthError

Pixels = NDArray[np.uint8]  # BGR, [height, width, 3]

_IMAGE_SUFFIXES = (".bmp", ".jpeg", ".jpg", ".pgm", ".png", ".ppm", ".tif", ".tiff", ".webp")


class Source(Protocol):
    frame_count: int | None
    """For a video, what its container claims, if anything."""

    def frames(self) -> Iterator[Pixels]:
        """At least one frame. Raises DepthError at one that cannot be read."""

    def frame_name(self, index: int) -> str:
        """What the frame's results are called, without an ending."""


def open_source(path: Path) -> Source:
    _silence_decoders()
    try:
        if path.is_dir():
            return _Images(_images_in(path))
        path.open("rb").close()
    except OSError as error:
        raise DepthError(
            f"cannot read {path}: {error.strerror}; give an image, a folder or a video"
        ) from error
    return _Images([path]) if path.suffix.lower() in _IMAGE_SUFFIXES else _Video(path)


def _silence_decoders() -> None:
    """They would put lines of their own before our error."""
    os.environ.setdefault("OPENCV_FFMPEG_LOGLEVEL", "-8")
    # OpenCV 4 has the function at the top level.
    getattr(cv2.utils, "logging", cv2).setLogLevel(0)


def _images_in(folder: Path) -> list[Path]:
    paths = sorted(
        path
        for path in folder.iterdir()
        if path.suffix.lower() in _IMAGE_SUFFIXES and path.is_file() and not path.name.startswith(".")
    )
    if not paths:
        raise DepthError(f"{folder} holds no images; give a folder with {', '.join(_IMAGE_SUFFIXES)} files")
    return paths


class _Images:
    def __init__(self, paths: list[Path]) -> None:
        self._paths = paths
        self._stems_differ = len({path.stem for path in paths}) == len(paths)
        self.frame_count: int | None = len(paths)

    def frames(self) -> Iterator[Pixels]:
        for path in self._paths:
            try:
                # Not imread, which cannot take every file name.
                pixels = cv2.imdecode(np.fromfile(path, np.uint8), cv2.IMREAD_COLOR)
            except (OSError, cv2.error):
                pixels = None
            if pixels is None:
                raise DepthError(f"cannot read {path} as an image; replace or remove it")
            yield cast(Pixels, pixels)

    def frame_name(self, index: int) -> str:
        path = self._paths[index]
        return path.stem if self._stems_differ else path.name


class _Video:
    def __init__(self, path: Path) -> None:
        self._path = path
        capture = self._open()
        claimed = int(capture.get(cv2.CAP_PROP_FRAME_COUNT))
        readable = capture.grab()
        capture.release()
        if not readable:
            raise DepthError(f"cannot read {path} as a video; check that it plays, or convert it to MP4")
        self.frame_count = claimed if claimed > 0 else None

    def _open(self) -> cv2.VideoCapture:
        # Absolute, or FFmpeg takes a name such as 12:30.mp4 for a URL.
        return cv2.VideoCapture(str(self._path.absolute()))

    def frames(self) -> Iterator[Pixels]:
        capture = self._open()
        try:
            while True:
                more, pixels = capture.read()
                if not more:
                    return
                yield cast(Pixels, pixels)
        finally:
            capture.release()

    def frame_name(self, index: int) -> str:
        return f"{index:06d}"
