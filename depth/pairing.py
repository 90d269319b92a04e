"""Finds each image its CameraInfo."""

from collections import deque
from collections.abc import Callable
from typing import Any

from rosbuf.msg import CameraInfo

_INFOS_KEPT = 10
# Counted, and not timed: a process that has been held up has not yet read what came meanwhile.
_PATIENCE_CHECKS = 3
_SAME_FRAME_NANOSECONDS = 10**8


class CalibrationPairing:
    """An image takes the CameraInfo with its own stamp, or else the nearest.

    Most drivers stamp both alike, and the two may arrive in either order, so an image waits for its own:
    until a later message or a short silence shows that none is coming. Other drivers send a calibration
    once, seldom or by another clock, and after that first wait their images go on at once.
    """

    def __init__(self, paired: Callable[[Any, CameraInfo], None], unpaired: Callable[[], None]) -> None:
        self._paired, self._unpaired = paired, unpaired
        self._infos: deque[tuple[int, CameraInfo]] = deque(maxlen=_INFOS_KEPT)
        self._in_step = True
        self._waiting: Any = None  # the latest image, if it has not gone on yet
        self._checks_waited = 0
        self._stamp: int | None = None  # of the latest image
        self._shape: object = None

    @property
    def has_seen_an_image(self) -> bool:
        return self._stamp is not None

    @property
    def lacks_calibration(self) -> bool:
        """Whether an image has waited in vain for the very first CameraInfo."""
        return not self._infos and self._out_of_patience()

    def add_image(self, image: Any) -> None:
        self._stop_waiting()
        shape = getattr(image, "width", None), getattr(image, "height", None)
        resized, self._shape = shape != self._shape, shape  # then the old calibration will not do
        self._waiting, self._stamp, self._checks_waited = image, _stamp(image), 0
        if any(stamp == self._stamp for stamp, _ in reversed(self._infos)) or not (self._in_step or resized):
            self._stop_waiting()

    def add_info(self, info: CameraInfo) -> None:
        stamp, first = _stamp(info), not self._infos
        self._infos.append((stamp, info))
        if self._stamp is None or stamp < self._stamp:
            return
        self._in_step |= stamp == self._stamp
        if first and stamp > self._stamp + _SAME_FRAME_NANOSECONDS:
            self._waiting = None  # it is from before there was a calibration
        self._stop_waiting()

    def check_patience(self) -> None:
        """To be called several times a second."""
        self._checks_waited += 1
        if self._infos and self._out_of_patience():
            self._stop_waiting()

    def _out_of_patience(self) -> bool:
        return self._waiting is not None and self._checks_waited >= _PATIENCE_CHECKS

    def _stop_waiting(self) -> None:
        image, self._waiting = self._waiting, None
        if image is None:
            return
        if not self._infos:
            self._unpaired()
            return
        wanted = _stamp(image)
        stamp, info = min(reversed(self._infos), key=lambda entry: abs(entry[0] - wanted))
        self._in_step = stamp == wanted
        self._paired(image, info)


def _stamp(message: Any) -> int:
    stamp = message.header.stamp
    return int(stamp.sec) * 10**9 + int(stamp.nanosec)
