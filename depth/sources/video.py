"""A video file, through OpenCV's FFmpeg."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

import cv2

from depth.errors import DepthError
from depth.sources.base import INPUT_KINDS, Frame, Source, bgr_image, numbered

_TEXT_CODEC = int.from_bytes(b"ansi", "little")  # FFmpeg plays a text file by drawing it


class Video(Source):
    def __init__(self, path: Path) -> None:
        super().__init__([path])
        with _capture(path) as capture:
            if capture.get(cv2.CAP_PROP_FOURCC) == _TEXT_CODEC:
                raise DepthError(f"{path} is text; give {INPUT_KINDS}")
            claimed = int(capture.get(cv2.CAP_PROP_FRAME_COUNT))
            rate = capture.get(cv2.CAP_PROP_FPS)
            readable = capture.grab()
        if not readable:
            raise DepthError(f"cannot read {path} as a video; check that it plays, or convert it to MP4")
        self.frame_count = claimed if claimed > 0 else None
        if rate > 0:
            self.frames_per_second = rate

    def frames(self) -> Iterator[Frame]:
        count = 0
        with _capture(self.files[0]) as capture:
            while (read := capture.read())[0]:
                yield Frame(numbered(count), bgr_image(read[1]))
                count += 1
        if count < (self.frame_count or 0):
            self.notes.append(
                f"Only {count} of {self.frame_count} frames could be decoded; the video may be cut short."
            )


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
        capture.set(cv2.CAP_PROP_ORIENTATION_AUTO, 1)  # a phone's upright video; not every release's default
        yield capture
