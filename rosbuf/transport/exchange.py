"""One node's endpoints and peers. It has no thread and opens no socket, so tests can own its schedule."""

import itertools
import logging
import os
import threading
import time
import weakref
from collections import deque
from collections.abc import Iterator, Mapping
from typing import Any

from rosbuf import _housekeeping, _signals
from rosbuf._process import BackgroundThread, LiveSet
from rosbuf.backends import pool
from rosbuf.backends.base import Block
from rosbuf.backends.registry import Registry
from rosbuf.errors import ConfigurationError, PeerError
from rosbuf.transport.channel import Channel
from rosbuf.transport.endpoints import NodeIdentity, Offer
from rosbuf.transport.negotiation import Party
from rosbuf.transport.peer import Peer
from rosbuf.transport.receiver import Arrival, Receiver
from rosbuf.transport.sender import Sender, SendingLink

# How long closing waits for a subscriber or a GPU that makes no progress.
CLOSE_PATIENCE_SEC = 2.0
# How long a keep-all publish waits for credit already on its way, before asking who could give more.
_DEADLOCK_CHECK_SEC = 1.0

_in_this_process: "weakref.WeakValueDictionary[str, Exchange]" = weakref.WeakValueDictionary()
os.register_at_fork(after_in_child=_in_this_process.clear)


class Exchange:
    """One lock guards all of a node's transport state. Nothing that holds it waits for the GPU."""

    def __init__(self, identity: NodeIdentity, backends: Registry, log: logging.Logger) -> None:
        self.identity = identity
        self.user = os.geteuid()
        self.backends = backends
        self.log = log
        self.lock = _signals.Lock()
        self.arrived = _signals.Condition(self.lock)  # there is something to spin for
        self.changed = _signals.Condition(self.lock)  # links, credits or peers have changed
        self.new_id = itertools.count(1).__next__
        self.endpoints: dict[int, Sender | Receiver] = {}
        self.arrivals: dict[Arrival, Receiver] = {}  # all that is queued, oldest first
        self.peers: dict[Channel, Peer] = {}
        self._unintroduced: dict[Channel, str | None] = {}  # with the id of the node that we dialled
        self._owed: list[Peer] = []
        self._answering_thread: int | None = None
        self.met: deque[str] = deque(maxlen=4096)  # nodes that are, or lately were, on the local lane
        self.spinners: LiveSet[threading.Thread] = LiveSet()  # every thread that has spun the node
        _in_this_process[identity.id] = self
        pool.holders.add(self)
        _housekeeping.start()

    def party(self, offers: Mapping[str, Offer]) -> Party:
        return Party(self.identity.host, self.user, self.identity.rmw, offers)

    def add(self, endpoint: Sender | Receiver) -> None:
        with self.lock:
            self.endpoints[endpoint.endpoint.id] = endpoint
            for peer in self.peers.values():
                peer.introduce(endpoint)

    def remove(self, endpoint: Sender | Receiver) -> None:
        with self.lock:
            if self.endpoints.pop(endpoint.endpoint.id, None) is None:
                return
            if isinstance(endpoint, Sender):
                endpoint.history.clear()
            else:
                endpoint.stop()
            for peer in self.peers.values():
                peer.withdraw(endpoint.endpoint)
            self.changed.notify_all()

    def connect(self, channel: Channel, dialled: str | None) -> None:
        """The dialling end speaks first; the other answers only if it keeps the connection."""
        self._unintroduced[channel] = dialled
        if dialled is not None:
            self.met.append(dialled)
            channel.send(self.identity)

    def read(self, channel: Channel, most: int, hurried: bool = False) -> bool:
        """Handle up to `most` frames. Returns False if the connection has ended; it is then forgotten.

        A `hurried` caller has a callback to run, and calls `answer` after it.
        """
        peer = self.peers.get(channel)
        try:
            for _ in range(most):
                if (received := channel.receive()) is None:
                    break
                if peer is not None:
                    peer.handle(*received)
                elif isinstance(received[0], NodeIdentity):
                    peer = self._greet(channel, received[0])
                else:
                    raise PeerError("it did not start with a hello")
            if peer is not None:
                if hurried and peer.acknowledgement_can_wait:
                    self._owed.append(peer)
                else:
                    peer.acknowledge()
            self.changed.notify_all()
            return True
        except EOFError:
            pass
        except Exception as error:  # whatever a peer causes ends its own connection and nothing else
            if self._unintroduced.get(channel, "") is None:
                channel.send(self.identity)  # so that a node of another version can tell its user why
            name = self.peers[channel].name if channel in self.peers else "a new peer"
            self.log.warning(
                f"dropped the connection to {name}: {error}", exc_info=not isinstance(error, PeerError)
            )
        self.disconnect(channel)
        return False

    def answer(self, finished_with: list[Any]) -> None:
        """Empty the list, and send the acknowledgements that are owed and the releases that this brings."""
        if finished_with or self._owed:
            with self.lock:
                self._answering_thread = threading.get_ident()
                finished_with.clear()
                self._answering_thread = None
                while self._owed:
                    peer = self._owed.pop()
                    peer.acknowledge()
                    peer.send_releases()

    def release_soon(self, peer: Peer) -> None:
        """Safe to call from a finalizer."""
        if self._answering_thread == threading.get_ident():
            self._owed.append(peer)  # which spares waking a thread
        else:
            _housekeeping.soon(peer.send_releases)

    def disconnect(self, channel: Channel) -> None:
        self._unintroduced.pop(channel, None)
        if peer := self.peers.pop(channel, None):
            peer.close()
        self.changed.notify_all()

    def _greet(self, channel: Channel, theirs: NodeIdentity) -> Peer:
        dialled = self._unintroduced.pop(channel)
        self.met.append(theirs.id)
        if theirs.id != self.identity.id:  # a node's connection to itself has two ends here
            if any(peer.identity.id == theirs.id for peer in self.peers.values()):
                raise EOFError
            # Two newcomers may dial each other at once. The lower id's connection wins.
            if dialled is None and self.identity.id < theirs.id and theirs.id in self._unintroduced.values():
                raise EOFError
        if dialled is None:
            channel.send(self.identity)
        self.peers[channel] = peer = Peer(self, channel, theirs, dialled is not None)
        for endpoint in self.endpoints.values():
            peer.introduce(endpoint)
        return peer

    def wait_for_room(self, sender: Sender) -> None:
        """Keep-all's back-pressure. Call it under the lock."""

        def full() -> list[SendingLink]:
            return [link for link in sender.links if link.congested()]

        while not self.changed.wait_for(lambda: not full(), _DEADLOCK_CHECK_SEC):
            for link in full():
                awaited = _in_this_process.get(link.awaited_node())
                if awaited is not None and awaited.spun_by_this_thread_alone():
                    raise ConfigurationError(
                        f"publish would wait for ever: {link.holder} is full under keep-all QoS, and only "
                        "this thread spins it; spin between publishes, publish from another thread, "
                        "or use keep-last"
                    )

    def spun_by_this_thread_alone(self) -> bool:
        """Until some thread spins the node, any of the program's might."""
        threads = [each for each in threading.enumerate() if not isinstance(each, BackgroundThread)]
        spinners = [each for each in threads if each in self.spinners]
        return (spinners or threads) == [threading.current_thread()]

    def drain(self, senders: list[Sender]) -> None:
        """Wait until what these have published has been written and has arrived, while there is progress."""

        def outstanding() -> int:
            flows = [link.flow for sender in senders for link in sender.links]
            messages = sum(len(flow.waiting) + len(flow.admitted) + len(flow.unconfirmed) for flow in flows)
            writing = any(not each.writes_finished() for each in list(self.backends.started.values()))
            return messages + (writing and bool(senders))

        with self.lock:
            for link in [link for sender in senders for link in sender.links]:
                link.hurry()
            least, progressed = outstanding(), time.monotonic()
            while least and time.monotonic() - progressed < CLOSE_PATIENCE_SEC:
                self.changed.wait(0.005)
                if (now := outstanding()) < least:
                    least, progressed = now, time.monotonic()

    def held_blocks(self) -> Iterator[tuple[str, Block]]:
        for peer in list(self.peers.values()):
            yield from peer.lender.held_blocks()
        for endpoint in list(self.endpoints.values()):
            if isinstance(endpoint, Sender):
                yield from endpoint.held_blocks()
