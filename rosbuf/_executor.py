"""Chooses which of a node's callbacks runs next."""

import math
import threading
import time
from collections.abc import Callable
from functools import partial
from typing import TYPE_CHECKING

from rosbuf import _process, _signals
from rosbuf.errors import TornBufferError
from rosbuf.subscription import Subscription
from rosbuf.timer import Timer
from rosbuf.transport.receiver import Receiver

if TYPE_CHECKING:
    from rosbuf.transport.exchange import Exchange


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
        try:
            work = self._wait_for_work(math.inf if forever else time.monotonic() + (timeout_sec or 0))
            if work is not None:
                work()
        except TornBufferError as error:  # another process's death must not stop this node
            self._exchange.log.warning(f"a callback was cut short: {error}")
        finally:
            if self._exchange.identity.process == _process.identity:  # a callback may have forked
                self._exchange.acknowledge()

    def _wait_for_work(self, deadline: float) -> Callable[[], object] | None:
        with self._exchange.lock:
            while not self.stopped:
                now = time.monotonic()
                timer = min(self.timers, key=lambda each: each._due, default=None)
                due = timer._due if timer else math.inf
                if (due > now or self._timer_ran_last) and (work := self._take_message()):
                    self._timer_ran_last = False
                    return work
                if timer and due <= now:
                    self._timer_ran_last = True
                    return timer._fire(now)
                if now >= deadline:
                    break
                self._exchange.acknowledge()
                self._wait_for_arrivals(min(due - now, deadline - now, 3600))
        return None

    def _take_message(self) -> Callable[[], object] | None:
        candidates = self._exchange.with_arrivals
        while True:
            candidates -= {each for each in candidates if not each.queue}
            # One that is being made or destroyed may have messages but no subscription.
            if not (ready := [each for each in candidates if each in self.subscriptions]):
                return None
            oldest = min(ready, key=lambda each: each.queue[0].ticket)
            if (message := oldest.take()) is not None:
                return partial(self.subscriptions[oldest]._callback, message)
