"""One node's endpoints and peers. It has no thread and opens no socket, so tests can own its schedule."""

import itertools
import logging
import os
import threading
import time
from collections.abc import Iterator, Mapping

from rosbuf import _housekeeping
from rosbuf.backends import pool
from rosbuf.backends.base import Block
from rosbuf.backends.registry import Registry
from rosbuf.errors import PeerError
from rosbuf.transport.channel import Channel
from rosbuf.transport.endpoints import NodeIdentity, Offer
from rosbuf.transport.negotiation import Party
from rosbuf.transport.peer import Peer
from rosbuf.transport.receiver import Receiver
from rosbuf.transport.sender import Sender

# How long closing waits for a subscriber or a GPU that makes no progress.
CLOSE_PATIENCE_SEC = 2.0


class Exchange:
    """One lock guards all of a node's transport state. Nothing that holds it waits for the GPU."""

    def __init__(self, identity: NodeIdentity, backends: Registry, log: logging.Logger) -> None:
        self.identity = identity
        self.user = os.geteuid()
        self.backends = backends
        self.log = log
        self.lock = threading.RLock()
        self.arrived = threading.Condition(self.lock)  # there is something to spin for
        self.changed = threading.Condition(self.lock)  # links, credits or peers have changed
        self.new_id = itertools.count(1).__next__
        self.endpoints: dict[int, Sender | Receiver] = {}
        self.peers: dict[Channel, Peer] = {}
        self._unintroduced: dict[Channel, str | None] = {}  # with the id of the node that we dialled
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
                endpoint.closed = True
                endpoint.queue.clear()
            for peer in self.peers.values():
                peer.withdraw(endpoint.endpoint)
            self.changed.notify_all()

    def connect(self, channel: Channel, dialled: str | None) -> None:
        """The dialling end speaks first; the other answers only if it keeps the connection."""
        self._unintroduced[channel] = dialled
        if dialled is not None:
            channel.send(self.identity)

    def read(self, channel: Channel, most: int) -> bool:
        """Handle up to `most` frames. Returns False if the connection has ended; it is then forgotten."""
        try:
            for _ in range(most):
                if (received := channel.receive()) is None:
                    break
                if peer := self.peers.get(channel):
                    peer.handle(received)
                elif isinstance(received.frame, NodeIdentity):
                    self._greet(channel, received.frame)
                else:
                    raise PeerError("it did not start with a hello")
            if peer := self.peers.get(channel):
                peer.acknowledge()
            self.changed.notify_all()
            return True
        except EOFError:
            pass
        except Exception as error:  # whatever a peer causes ends its own connection and nothing else
            name = self.peers[channel].name if channel in self.peers else "a new peer"
            self.log.warning(
                f"dropped the connection to {name}: {error}", exc_info=not isinstance(error, PeerError)
            )
        self.disconnect(channel)
        return False

    def disconnect(self, channel: Channel) -> None:
        self._unintroduced.pop(channel, None)
        if peer := self.peers.pop(channel, None):
            peer.close()
        self.changed.notify_all()

    def _greet(self, channel: Channel, theirs: NodeIdentity) -> None:
        dialled = self._unintroduced.pop(channel)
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

    def drain(self, senders: list[Sender]) -> None:
        """Wait until what these have published has been written and has arrived, while there is progress."""

        def outstanding() -> int:
            flows = [link.flow for sender in senders for link in sender.links]
            messages = sum(len(flow.waiting) + len(flow.admitted) + len(flow.unconfirmed) for flow in flows)
            writing = any(not each.writes_finished() for each in list(self.backends.started.values()))
            return messages + (writing and bool(senders))

        with self.lock:
            for link in [link for sender in senders for link in sender.links]:
                link.flow.admit_all()
                link.pump()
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
