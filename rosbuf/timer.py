"""A node's periodic callback."""

import math
import threading
import time
from collections.abc import Callable

from rosbuf.errors import ConfigurationError


class Timer:
    """Made by `Node.create_timer`. Periods missed while the node was busy are skipped, not made up."""

    def __init__(self, period_sec: float, callback: Callable[[], object], wake: threading.Condition) -> None:
        if not callable(callback):
            raise ConfigurationError(
                f"a timer takes a period, then a function; {callback!r} cannot be called"
            )
        if not (hasattr(period_sec, "__float__") and 0 <= period_sec < math.inf):
            raise ConfigurationError(f"a timer's period cannot be {period_sec!r}; give seconds, 0 or more")
        self._period = period_sec
        self._callback = callback
        self._wake = wake
        self._due = time.monotonic() + period_sec

    @property
    def timer_period_ns(self) -> int:
        return round(self._period * 1e9)

    def cancel(self) -> None:
        with self._wake:
            self._due = math.inf

    def is_canceled(self) -> bool:
        return self._due == math.inf

    def reset(self) -> None:
        """Start a whole period afresh, also after `cancel`."""
        with self._wake:
            self._due = time.monotonic() + self._period
            self._wake.notify_all()

    def _fire(self, now: float) -> Callable[[], object]:
        self._due = now + self._period - (now - self._due) % self._period if self._period else now
        return self._callback
