"""Keeps signal handlers out of a node's bookkeeping.

Python runs a handler between any two instructions of the main thread. A KeyboardInterrupt between
sending a frame and noting that it was sent would break the link, and with it the last message that
a program sends on its way out. So while the main thread holds a node's lock, handlers wait.
"""

import os
import signal
import threading
from collections import deque
from collections.abc import Callable
from functools import partial
from typing import Any, TypeVar

T = TypeVar("T")

_SIGNALS = (signal.SIGINT, signal.SIGTERM)
SLICE_SEC = 0.05  # the longest that a waiting main thread leaves a signal unanswered


class _MainThread:
    def __init__(self) -> None:
        self.ident = threading.main_thread().ident
        self.locks_held = 0
        self.postponed: deque[Callable[[], object]] = deque()

    def run_postponed(self) -> None:
        while self.postponed:
            self.postponed.popleft()()


_main = _MainThread()
os.register_at_fork(after_in_child=_main.__init__)  # type: ignore[misc]


def postpone(action: Callable[[], object]) -> None:
    """From the main thread: run `action` as soon as it holds no node's lock."""
    _main.postponed.append(action)


class _Patient:
    def __init__(self, handler: Callable[..., object]) -> None:
        self.handler = handler

    def __call__(self, *arguments: object) -> None:
        if _main.locks_held:
            postpone(partial(self.handler, *arguments))
        else:
            self.handler(*arguments)


def wrap_handlers() -> None:
    """Make the program's present handlers wait. Only the main thread can."""
    if threading.get_ident() == _main.ident:
        for number in _SIGNALS:
            handler = signal.getsignal(number)
            if callable(handler) and not isinstance(handler, _Patient):
                signal.signal(number, _Patient(handler))


class Lock:
    """A re-entrant lock, during which the main thread's signal handlers wait."""

    def __init__(self) -> None:
        lock: Any = threading.RLock()
        self._lock = lock
        # What threading.Condition asks of a re-entrant lock.
        self._is_owned = lock._is_owned
        self._release_save = lock._release_save
        self._acquire_restore = lock._acquire_restore
        self._set_aside_by: int | None = None

    def held_by_this_thread(self) -> bool:
        return bool(self._is_owned()) or self._set_aside_by == threading.get_ident()

    def set_aside_for(self, sleep: Callable[[float], T], timeout: float) -> T:
        """Let other threads have the lock during `sleep(timeout)`. Only one thread at a time may do this."""
        self._set_aside_by = threading.get_ident()
        state = self._release_save()
        try:
            return sleep(timeout)
        finally:
            self._acquire_restore(state)
            self._set_aside_by = None

    def let_handlers_run(self) -> None:
        """For a holder whose bookkeeping is in order."""
        if _main.postponed and threading.get_ident() == _main.ident:
            state = self._release_save()
            try:
                _main.run_postponed()
            finally:
                self._acquire_restore(state)

    def acquire(self) -> bool:
        on_main = threading.get_ident() == _main.ident
        if on_main:
            _main.locks_held += 1
        try:
            return bool(self._lock.acquire())
        except BaseException:  # from a handler that is not wrapped
            _main.locks_held -= on_main
            raise

    def release(self, *exception: object) -> None:
        self._lock.release()
        if threading.get_ident() == _main.ident:
            _main.locks_held -= 1
            if _main.postponed and not _main.locks_held:
                _main.run_postponed()

    __enter__ = acquire
    __exit__ = release


class Condition(threading.Condition):
    """Its waits may end early, and on the main thread let postponed handlers run."""

    def __init__(self, lock: Lock) -> None:
        super().__init__(lock)  # type: ignore[arg-type]
        self._node_lock = lock
        self.on_notify: Callable[[], object] | None = None  # wakes a thread that waits in another way

    def notify_all(self) -> None:
        if self.on_notify is not None:
            self.on_notify()
        if self._waiters:  # type: ignore[attr-defined]
            super().notify_all()

    def wait(self, timeout: float | None = None) -> bool:
        if threading.get_ident() != _main.ident:
            return super().wait(timeout)
        notified = super().wait(SLICE_SEC if timeout is None else min(timeout, SLICE_SEC))
        self._node_lock.let_handlers_run()
        return notified
