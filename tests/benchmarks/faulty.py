"""The floor with a fault in a timed frame, as a contestant."""

import ctypes
import os
import signal
import threading

from benchmarks.contestants import floor
from benchmarks.workers import UnavailableError

FIRST_TIMED_FRAME = 8


def publisher(lane, fault):
    if fault == "unavailable":
        raise UnavailableError("it lacks a fence")
    send, fill = floor.publisher(lane), lane.memory.fill

    def faulty_fill(address, value, size):
        if fault == "one byte" and lane.frame == 1:
            fill(address, value, size)
            ctypes.memset(address + 1001, 0, 1)
        elif lane.frame != FIRST_TIMED_FRAME:
            fill(address, value, size)
        elif fault == "half stale":
            fill(address + size // 2, value, size // 2)
        elif fault == "dies":
            os.kill(os.getpid(), signal.SIGKILL)
        elif fault == "hangs":
            threading.Event().wait()

    lane.memory.fill = faulty_fill
    return send


def subscriber(lane, fault):
    return floor.subscriber(lane)
