"""The depth of all frames as one colour video."""

import errno
import os

import cv2
import numpy as np

from depth.arrays import Floats
from depth.results.folder import ResultFolder
from depth.results.formats import LogRange, Pixels, colour_depth, log_range
from depth.results.kinds import VIDEO_FILE

_CODEC = "mp4v"  # OpenCV's wheels cannot write H.264
_LONGEST_SIDE = 4096
_SHORTEST_SIDE = 16
_SCALE_FOLLOWING = 0.05  # per frame: a scale of each frame's own would flicker


class DepthVideo:
    """Has the size of `first`; frames of another shape get black bars. Its failures are OSErrors."""

    def __init__(self, folder: ResultFolder, first: Floats, frames_per_second: float) -> None:
        self._partial = folder.partial(".mp4")
        shrink = min(1, _LONGEST_SIDE / max(first.shape))
        # The codec halves the colour planes, so it needs even sides.
        self._height, self._width = (
            max(_SHORTEST_SIDE, (int(side * shrink) + 1) & ~1) for side in first.shape
        )
        self._scale: LogRange | None = None
        self._frames = 0
        # By descriptor: OpenCV cannot take every folder name.
        self._folder = os.open(folder.path, os.O_RDONLY | os.O_DIRECTORY)
        self._name = f"/proc/self/fd/{self._folder}/{self._partial.name}"
        rate = round(min(max(frames_per_second, 1), 240), 2)
        self._writer = cv2.VideoWriter(
            self._name, cv2.VideoWriter.fourcc(*_CODEC), rate, (self._width, self._height)
        )
        if not self._writer.isOpened():
            os.close(self._folder)
            raise OSError(errno.EIO, "OpenCV cannot make an MPEG-4 video there (try --save without video)")

    def add(self, metres: Floats) -> None:
        if own := log_range(metres):
            near, far = self._scale or own
            self._scale = near + _SCALE_FOLLOWING * (own[0] - near), far + _SCALE_FOLLOWING * (own[1] - far)
        self._writer.write(self._fitted(colour_depth(metres, self._scale)))
        self._frames += 1

    def finish(self) -> None:
        self._writer.release()
        written = cv2.VideoCapture(self._name)  # OpenCV's writer keeps quiet about a full disk
        frames = written.get(cv2.CAP_PROP_FRAME_COUNT)
        written.release()
        os.close(self._folder)
        if frames != self._frames:
            raise OSError(errno.EIO, "the video is incomplete, perhaps for lack of room")
        self._partial.replace(self._partial.with_name(VIDEO_FILE))

    def _fitted(self, picture: Pixels) -> Pixels:
        height, width, _ = picture.shape
        if not (0 <= self._height - height <= 1 and 0 <= self._width - width <= 1):
            factor = min(self._height / height, self._width / width)
            height, width = max(1, round(height * factor)), max(1, round(width * factor))
            picture = np.asarray(cv2.resize(picture, (width, height), interpolation=cv2.INTER_AREA), np.uint8)
        canvas = np.zeros((self._height, self._width, 3), np.uint8)
        top, left = (self._height - height) // 2, (self._width - width) // 2
        canvas[top : top + height, left : left + width] = picture
        return canvas
