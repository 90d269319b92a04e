"""Holds a stream until the test says so, which proves an ordering where a sleep only hopes for it."""

import threading
from typing import Any

from rosbuf.backends import memfd, registry
from rosbuf.backends.cuda.fence import DONE, TABLE_BYTES, Table


class Latch:
    """Work queued on `stream` after this waits for `open()`, or for the end of the `with` block.

    If that has not come after `timeout_sec`, the latch opens by itself and the block raises
    TimeoutError. On a GPU, loading a kernel waits for every stream, so run each kernel once beforehand.
    """

    def __init__(self, stream: Any, timeout_sec: float = 20.0) -> None:
        streams = getattr(stream, "device", None)
        if not hasattr(streams, "adopt"):
            streams = registry.current.cuda().streams
        self._stream = streams.adopt(stream)  # type: ignore[union-attr]
        driver = self._stream.device.driver
        self._table = Table(driver, memfd.create("latch", TABLE_BYTES))
        self.timed_out = False
        self._timer = threading.Timer(timeout_sec, self._time_out)
        self._timer.daemon = True
        self._table.hold(self._stream, row=0, generation=1)
        self._timer.start()

    def open(self) -> None:
        self._timer.cancel()
        self._table.words[DONE] = 1

    def _time_out(self) -> None:
        self.timed_out = True
        self.open()

    def __enter__(self) -> "Latch":
        return self

    def __exit__(self, *exception: object) -> None:
        self.open()
        if self.timed_out:
            raise TimeoutError("the latch was never opened: something waited for the stream that it held")
