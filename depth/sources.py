"""Frames from files: one image, a folder of images, or a video."""

import os
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Protocol, cast

import cv2
import numpy as np
from numpy.typing import NDArray

from depth.errors import DepthError

Pixels = NDArray[np.uint8]  # BGR, [height, width, 3]

_IMAGE_SUFFIXES = (".bmp", ".jpeg", ".jpg", ".pgm", ".png", ".ppm", ".tif", ".tiff", ".webp")
_TEXT_CODEC = int.from_bytes(b"ansi", "little")  # FFmpeg plays a text file by drawing it


class Source(Protocol):
    frame_count: int | None
    """For a video, what its container claims, if anything."""
    files: list[Path]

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
        self.files = paths
        self._stems_differ = len({path.stem for path in paths}) == len(paths)
        self.frame_count: int | None = len(paths)

    def frames(self) -> Iterator[Pixels]:
        for path in self.files:
            try:
                # Not imread, which cannot take every file name.
                pixels = cv2.imdecode(np.fromfile(path, np.uint8), cv2.IMREAD_COLOR)
            except (OSError, cv2.error):
                pixels = None
            if pixels is None:
                raise DepthError(f"cannot read {path} as an image; replace or remove it")
            yield cast(Pixels, pixels)

    def frame_name(self, index: int) -> str:
        path = self.files[index]
        return path.stem if self._stems_differ else path.name


@contextmanager
def _capture(path: Path) -> Iterator[cv2.VideoCapture]:
    name = str(path.absolute())  # or FFmpeg takes a name such as 12:30.mp4 for a URL
    with ExitStack() as stack:
        try:
            name.encode()
        except UnicodeEncodeError:  # OpenCV crashes on a name that is not UTF-8
            name = f"/proc/self/fd/{stack.enter_context(path.open('rb')).fileno()}"
        capture = cv2.VideoCapture(name)
        stack.callback(capture.release)
        yield capture


class _Video:
    def __init__(self, path: Path) -> None:
        self.files = [path]
        with _capture(path) as capture:
            if capture.get(cv2.CAP_PROP_FOURCC) == _TEXT_CODEC:
                raise DepthError(f"{path} is text; give an image, a folder or a video")
            claimed = int(capture.get(cv2.CAP_PROP_FRAME_COUNT))
            readable = capture.grab()
        if not readable:
            raise DepthError(f"cannot read {path} as a video; check that it plays, or convert it to MP4")
        self.frame_count = claimed if claimed > 0 else None

    def frames(self) -> Iterator[Pixels]:
        with _capture(self.files[0]) as capture:
            while True:
                more, pixels = capture.read()
                if not more:
                    return
                yield cast(Pixels, pixels)

    def frame_name(self, index: int) -> str:
        return f"{index:06d}"
