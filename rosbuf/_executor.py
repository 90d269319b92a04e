"""Chooses which of a node's callbacks runs next."""

import math
import threading
import time
from collections.abc import Callable
from operator import attrgetter
from typing import TYPE_CHECKING, Any

from rosbuf import _process, _signals
from rosbuf.errors import TornBufferError
from rosbuf.subscription import Subscription
from rosbuf.timer import Timer
from rosbuf.transport.receiver import Receiver

if TYPE_CHECKING:
    from rosbuf.transport.exchange import Exchange

_due_at = attrgetter("_due")


class Executor:
    """Messages run in order of arrival. When a timer is due as well, the two kinds take turns."""

    def __init__(self, exchange: "Exchange", wait_for_arrivals: Callable[[float], None]) -> None:
        self._exchange = exchange
        self._wait_for_arrivals = wait_for_arrivals
        self.timers: list[Timer] = []
        self.subscriptions: dict[Receiver, Subscription] = {}
        self.stopped = False
        self._timer_ran_last = False

    def stop(self) -> None:
        with self._exchange.lock:
            self.stopped = True
            self._exchange.arrived.notify_all()

    def run_one(self, timeout_sec: float | None) -> None:
        _signals.wrap_handlers()
        self._exchange.spinners.add(threading.current_thread())
        forever = timeout_sec is None or timeout_sec < 0
        arguments: list[Any] = []  # the one holder of the message, so that `answer` can let go of it
        try:
            deadline = math.inf if forever else time.monotonic() + (timeout_sec or 0)
            if (callback := self._wait_for_work(deadline, arguments)) is not None:
                callback(*arguments)
        except TornBufferError as error:  # another process's death must not stop this node
            self._exchange.log.warning(f"a callback was cut short: {error}")
        finally:
            if self._exchange.identity.process == _process.identity:  # a callback may have forked
                self._exchange.answer(arguments)

    def _wait_for_work(self, deadline: float, arguments: list[Any]) -> Callable[..., object] | None:
        with self._exchange.lock:
            while not self.stopped:
                timer = min(self.timers, key=_due_at) if self.timers else None
                messages_turn = timer is None or self._timer_ran_last or timer._due > time.monotonic()
                if messages_turn and (callback := self._take_message(arguments)) is not None:
                    self._timer_ran_last = False
                    return callback
                now, due = time.monotonic(), timer._due if timer else math.inf
                if timer and due <= now:
                    self._timer_ran_last = True
                    return timer._fire(now)
                if now >= deadline:
                    break
                self._exchange.answer([])
                self._wait_for_arrivals(min(due - now, deadline - now, 3600))
        return None

    def _take_message(self, arguments: list[Any]) -> Callable[..., object] | None:
        while True:
            for receiver in self._exchange.arrivals.values():
                if receiver in self.subscriptions:  # one that is being made or destroyed is not
                    break
            else:
                return None
            if (message := receiver.take()) is not None:
                arguments.append(message)
                return self.subscriptions[receiver]._callback
