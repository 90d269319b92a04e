"""A publisher's accounts: what may be sent, and what each peer still holds.

No socket, clock or CUDA call is made here, and no timer decides anything.
"""

import itertools
from collections import deque
from typing import Generic, TypeVar

from rosbuf.errors import PeerError

T = TypeVar("T")

MAX_WINDOW = 16


def window_for(subscription_depth: int) -> int:
    """Sending further ahead than the subscriber queues would only make a stopped one wake to stale frames."""
    return min(max(subscription_depth, 2), MAX_WINDOW) if subscription_depth else MAX_WINDOW


class Flow(Generic[T]):
    """One link's FIFO: `waiting` for credit, `admitted` to be sent, `unconfirmed` until it has arrived.

    Only waiting messages are dropped. One that is admitted but not ready, say for its download,
    is safe from newer ones, or a busy GPU would starve the link.
    """

    def __init__(self, window: int, depth: int | None) -> None:
        self.waiting: deque[tuple[int, T]] = deque()
        self.admitted: deque[tuple[int, T]] = deque()
        self.unconfirmed: dict[int, T] = {}
        self.dropped = 0
        self._window: float = window
        self._depth = depth
        self._uncredited = 0
        self._repeated: set[int] = set()
        self._sequence = itertools.count(1)  # dropped messages leave gaps, which the subscriber counts

    def offer(self, message: T) -> None:
        self.waiting.append((next(self._sequence), message))
        self._admit()
        if self._depth is not None and len(self.waiting) > self._depth:
            self.waiting.popleft()
            self.dropped += 1

    def pass_through(self, message: T) -> int:
        """If it could be sent at once, offer it and mark it sent. Returns its sequence number, or else 0."""
        if self.waiting or self.admitted or max(self._uncredited, len(self.unconfirmed)) >= self._window:
            return 0
        self.unconfirmed[sequence := next(self._sequence)] = message
        self._uncredited += 1
        return sequence

    def mark_sent(self) -> None:
        sequence, message = self.admitted.popleft()
        self.unconfirmed[sequence] = message
        self._uncredited += 1

    def repeat(self, sequence: int) -> T:
        """A message that the subscriber asks for again. It then goes as bytes, so once is enough."""
        if sequence not in self.unconfirmed or sequence in self._repeated:
            raise PeerError("it asked again for a message that it does not await")
        self._repeated.add(sequence)
        return self.unconfirmed[sequence]

    def acknowledge(self, received: int, credits: int, still_here: int) -> None:
        """`still_here` of the messages sent are waiting for the socket, and cannot have been read."""
        if credits > self._uncredited - still_here:
            raise PeerError("it returned more credit than it was given")
        self._uncredited -= credits
        for sequence in [each for each in self.unconfirmed if each <= received]:
            del self.unconfirmed[sequence]
            self._repeated.discard(sequence)
        self._admit()

    def admit_all(self) -> None:
        """For a publisher that is closing."""
        self._window = float("inf")
        self._admit()

    def _admit(self) -> None:
        while (
            self.waiting and max(self._uncredited, len(self.unconfirmed)) + len(self.admitted) < self._window
        ):
            self.admitted.append(self.waiting.popleft())


class Leases(Generic[T]):
    """What one connection has been lent. Holding an item here is what keeps it from being reused."""

    def __init__(self) -> None:
        self.held: dict[int, T] = {}
        self._ids = itertools.count(1)

    def grant(self, item: T) -> int:
        lease = next(self._ids)
        self.held[lease] = item
        return lease

    def release(self, lease: int) -> None:
        if self.held.pop(lease, None) is None:
            raise PeerError(f"it released lease {lease}, which it does not hold")

    def abandon(self) -> list[T]:
        """The connection is lost: returns what the peer may still be reading."""
        held, self.held = self.held, {}
        return list(held.values())
