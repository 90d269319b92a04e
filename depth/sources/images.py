"""Image files, one or a folder of them."""

from collections.abc import Iterator
from pathlib import Path

import cv2
import numpy as np

from depth.errors import DepthError
from depth.sources.base import Frame, Source, Unreadable, bgr_image, listing, visible_files

IMAGE_SUFFIXES = (".bmp", ".jfif", ".jp2", ".jpeg", ".jpg", ".pgm", ".png", ".ppm", ".tif", ".tiff", ".webp")
_LARGEST_FILE = 2**31 - 1  # OpenCV counts a file's bytes in an int
_STRAYS_NAMED = 3


class Images(Source):
    def __init__(self, paths: list[Path]) -> None:
        super().__init__(paths)
        self.frame_count = len(paths)
        # Without regard to case, which the disk of the results may ignore.
        stems_differ = len({path.stem.casefold() for path in paths}) == len(paths)
        self._paths = {path.stem if stems_differ else path.name: path for path in paths}

    @classmethod
    def in_folder(cls, folder: Path) -> "Images":
        files = visible_files(folder)
        source = cls([path for path in files if path.suffix.lower() in IMAGE_SUFFIXES])
        if not source.files:
            raise DepthError(
                f"{folder} holds no images and is no rosbag2; "
                f"give a folder with {', '.join(IMAGE_SUFFIXES)} files, or name a video"
            )
        if strays := [path.name for path in files if path.suffix.lower() not in IMAGE_SUFFIXES]:
            source.notes.append(
                f"Passing over what is not a known kind of image: {listing(strays, _STRAYS_NAMED)}."
            )
        return source

    def frames(self) -> Iterator[Frame | Unreadable]:
        for name, path in self._paths.items():
            yield _read(name, path)

    def may_name(self, name: str) -> bool:
        return name in self._paths


def _read(name: str, path: Path) -> Frame | Unreadable:
    try:
        if path.stat().st_size > _LARGEST_FILE or not path.is_file():
            return Unreadable(name, f"{path} is not a plain file of under 2 GiB")
        # Not imread, which cannot take every file name. The flag turns grey, alpha and 16 bits
        # into 8-bit BGR, and applies the EXIF orientation.
        pixels = cv2.imdecode(np.fromfile(path, np.uint8), cv2.IMREAD_COLOR)
    except OSError as error:
        return Unreadable(name, f"cannot read {path}: {error.strerror}")
    except cv2.error:
        pixels = None
    if pixels is None:
        return Unreadable(name, f"cannot read {path} as an image; replace or remove it")
    return Frame(name, bgr_image(pixels))
