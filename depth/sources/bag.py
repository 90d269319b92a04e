"""A rosbag2's camera frames, each with the calibration that was in force."""

from collections import deque
from collections.abc import Iterator
from dataclasses import fields
from pathlib import Path
from typing import Any

from depth.cameras import decompress, is_rectified
from depth.errors import DepthError, UnusableFrameError
from depth.sources.bag_files import BagFiles
from depth.sources.bag_topics import IMAGE, choose_image_topic, choose_info_topic, decode, intact_messages
from depth.sources.base import BagChoice, Frame, Source, Unreadable, numbered
from rosbuf import msg

_TOGETHER_NS = 10**8
_LOOK_AHEAD_NS = 10**9
_WINDOW = 128


class Bag(Source):
    def __init__(self, path: Path, scratch: Path, choice: BagChoice) -> None:
        super().__init__([])
        self._bag = BagFiles(path, scratch, self.notes)
        self.files = self._bag.files
        try:
            self._find_camera(choice)
        except DepthError as error:  # what is missing may have been lost, and not left out
            raise DepthError(". ".join([str(error), *self.notes[:1]])) from None

    def _find_camera(self, choice: BagChoice) -> None:
        self._images = choose_image_topic(self._bag, choice.image_topic)
        self.rectified = is_rectified(self._images.name)
        self.frame_count = count = self._bag.counts[self._images]
        if count > 1 and self._bag.seconds > 0.01:
            self.frames_per_second = (count - 1) / self._bag.seconds
        self.has_calibration = choice.needs_calibration
        if self.has_calibration:
            self._infos = choose_info_topic(self._bag, self._images, choice.info_topic)
            if not any(info.k[0] > 0 or info.p[0] > 0 for _, info in self._calibrations()):
                raise DepthError(
                    f"no CameraInfo on {self._infos.name} has a focal length, so the camera was not "
                    "calibrated; give --camera-info, --focal or --hfov"
                )
        calibration = f" with {self._infos.name}" if self.has_calibration else ""
        self.notes.append(f"Reading {self._images.name}{calibration}.")

    def frames(self) -> Iterator[Frame | Unreadable]:
        calibrations = _Calibrations(self._calibrations()) if self.has_calibration else None
        for index, record in enumerate(self._bag.records(self._images)):
            try:
                recorded = decode(record, self._images)
                image = _as_ours(recorded) if self._images.type == IMAGE else decompress(_as_ours(recorded))
            except UnusableFrameError as error:
                yield Unreadable(numbered(index), str(error))
                continue
            stamp_ns = _stamp_ns(recorded)
            info = _as_ours(calibrations.find(record.time_ns, stamp_ns)) if calibrations else None
            yield Frame(numbered(index), image, info, stamp_ns)

    def _calibrations(self) -> Iterator[tuple[int, Any]]:
        return intact_messages(self._bag.records(self._infos), self._infos)


class _Calibrations:
    """Reads just ahead of the images, so that the start of a long bag is as quick as a short one."""

    def __init__(self, infos: Iterator[tuple[int, Any]]) -> None:
        self._infos = infos
        self._before: deque[tuple[int, Any]] = deque(maxlen=_WINDOW)
        self._after: deque[tuple[int, Any]] = deque()

    def find(self, time_ns: int, stamp_ns: int) -> Any:
        """The CameraInfo for an image recorded at `time_ns`.

        Equal stamps decide where they can. Stamps may be zero, repeated or from another clock, so then
        comes the one recorded along with the image, then the last before it, then the first after.
        """
        self._advance(time_ns)
        known = [*self._before, *self._after]
        known = [each for each in known if stamp_ns and _stamp_ns(each[1]) == stamp_ns] or known
        nearest = min(reversed(known), key=lambda each: (abs(each[0] - time_ns), each[0]))
        earlier = [each for each in known if each[0] <= time_ns]
        return (earlier[-1] if earlier and abs(nearest[0] - time_ns) > _TOGETHER_NS else nearest)[1]

    def _advance(self, time_ns: int) -> None:
        while True:
            while self._after and self._after[0][0] <= time_ns:
                self._before.append(self._after.popleft())
            if len(self._after) >= _WINDOW or (self._after and self._after[-1][0] > time_ns + _LOOK_AHEAD_NS):
                return
            if (following := next(self._infos, None)) is None:
                return
            self._after.append(following)


def _stamp_ns(message: Any) -> int:
    return int(message.header.stamp.sec * 10**9 + message.header.stamp.nanosec)


def _as_ours(value: Any) -> Any:
    """A message of rosbags' class as one of rosbuf's."""
    if not hasattr(value, "__msgtype__"):
        return value
    names = (field.name for field in fields(value) if field.name != "__msgtype__")
    return msg.load(value.__msgtype__)(**{name: _as_ours(getattr(value, name)) for name in names})
