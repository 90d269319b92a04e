"""Warnings that a camera could otherwise cause thirty times a second."""

import re
import time
from collections.abc import Callable

PERIOD_SEC = 5.0
_MOST_KINDS = 16


class ThrottledWarnings:
    """Tells each kind once a period, so that one fault never hides another. Numbers make no new kind."""

    def __init__(self, warn: Callable[[str], object]) -> None:
        self._warn = warn
        self._told: dict[str, float] = {}

    def __call__(self, message: str) -> None:
        now, kind = time.monotonic(), re.sub(r"\d+", "", message)
        # A new dictionary each time, since the thread that writes files warns too.
        recent = {each: when for each, when in self._told.items() if now < when + PERIOD_SEC}
        if kind not in recent and len(recent) < _MOST_KINDS:
            self._told = recent | {kind: now}
            self._warn(message)
