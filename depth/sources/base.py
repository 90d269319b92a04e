"""What every kind of input gives."""

import os
import re
from abc import ABC, abstractmethod
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

from numpy.typing import NDArray

from rosbuf.msg import CameraInfo, Image

INPUT_KINDS = "an image, a folder of images, a video or a rosbag2"


class Frame(NamedTuple):
    name: str  # of its results, without an ending
    image: Image  # in host memory
    info: CameraInfo | None = None
    stamp_ns: int | None = None


class Unreadable(NamedTuple):
    """Stands where a frame should be."""

    name: str
    reason: str


class BagChoice(NamedTuple):
    image_topic: str | None = None
    info_topic: str | None = None
    needs_calibration: bool = True  # false where the user gives one


class Source(ABC):
    frame_count: int | None = None  # for a video, what its container claims, if anything
    frames_per_second = 10.0
    has_calibration = False
    rectified = False

    def __init__(self, files: list[Path]) -> None:
        self.files = files
        self.notes: list[str] = []  # what the user should know; reading may add to them

    @abstractmethod
    def frames(self) -> Iterator[Frame | Unreadable]: ...

    def may_name(self, name: str) -> bool:
        """Whether a frame might be called this."""
        return re.fullmatch(r"[0-9]{6}|[1-9][0-9]{6,}", name) is not None


def numbered(index: int) -> str:
    return f"{index:06d}"


def listing(names: list[str], most: int) -> str:
    more = f" and {len(names) - most} more" if len(names) > most else ""
    return ", ".join(names[:most]) + more or "none"


def bgr_image(pixels: NDArray[Any]) -> Image:
    height, width, _ = pixels.shape
    return Image(height=height, width=width, encoding="bgr8", step=3 * width, data=pixels)


def visible_files(folder: Path) -> list[Path]:
    """In natural order: `frame2` comes before `Frame10`."""
    with os.scandir(folder) as entries:
        names = [entry.name for entry in entries if not (entry.name.startswith(".") or entry.is_dir())]
    return [folder / name for name in sorted(names, key=_natural_key)]


def _natural_key(name: str) -> tuple[list[Any], str]:
    stem = os.path.splitext(name)[0].casefold()
    parts = re.split(r"([0-9]+)", stem)  # text and numbers alternate
    return [int(part) if at % 2 else part for at, part in enumerate(parts)], name
