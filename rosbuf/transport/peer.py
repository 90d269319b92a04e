"""One connected node: its endpoints, the links to them, and what to do with each of its frames."""

from collections import deque
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING

from rosbuf._process import Descriptor
from rosbuf.backends.base import BlockStorage
from rosbuf.errors import PeerError
from rosbuf.msg._cdr import MAX_MESSAGE_BYTES
from rosbuf.transport import negotiation, wire
from rosbuf.transport.channel import Channel
from rosbuf.transport.endpoints import Endpoint, NodeIdentity, Offer
from rosbuf.transport.receiver import Receiver, ReceivingLink
from rosbuf.transport.sender import Sender, SendingLink
from rosbuf.transport.sharing import Borrower, Lender

if TYPE_CHECKING:
    from rosbuf.transport.exchange import Exchange

MAX_ENDPOINTS = 10_000


class Peer:
    """All methods run under the exchange's lock, which those called from chores take themselves."""

    def __init__(self, exchange: "Exchange", channel: Channel, identity: NodeIdentity, dialled: bool) -> None:
        self._exchange = exchange
        self.channel = channel
        self.identity = identity
        self.name = identity.name
        # No descriptor passes between users, in either direction.
        self.trusted = channel.user == exchange.user and identity.host == exchange.identity.host
        self.same_process = self.trusted and identity.process == exchange.identity.process
        self.lender = Lender(channel, lambda block: self._send_locked(wire.Forget(block)))
        self.borrower = Borrower(exchange.backends)
        # Both ends of a node's connection to itself are here. One publishes and the other subscribes.
        self._serves: type | tuple[type, ...] = (Sender, Receiver)
        if identity.id == exchange.identity.id:
            self._serves = Sender if dialled else Receiver
        self.endpoints: dict[int, Endpoint] = {}
        # Both by publisher id and subscription id.
        self._sending: dict[tuple[int, int], SendingLink] = {}
        self._receiving: dict[tuple[int, int], ReceivingLink] = {}
        self._finished_with: deque[tuple[int, Receiver | None]] = deque()
        self._unacknowledged: set[ReceivingLink] = set()
        # A window holds at least two messages, so one may go unanswered without holding up the next.
        self.acknowledgement_can_wait = True
        self._chunks = bytearray()
        self._surveyed = False

    def party(self, offers: Mapping[str, Offer]) -> negotiation.Party:
        return negotiation.Party(self.identity.host, self.channel.user, self.identity.rmw, offers)

    def introduce(self, ours: Sender | Receiver) -> None:
        if not isinstance(ours, self._serves):
            return
        self.channel.send(ours.endpoint)
        for theirs in self.endpoints.values():
            self._match(ours, theirs)

    def withdraw(self, ours: Endpoint) -> None:
        self._end_links(sending_end=0, endpoint=ours.id)
        self.channel.send(wire.Withdraw(ours.id))

    def handle(self, frame: wire.Frame, descriptors: Sequence[Descriptor] | None) -> None:
        match frame:
            case wire.Data():
                self._on_data(frame)
            case wire.Ack():
                if link := self._sending.get(frame[:2]):
                    link.on_ack(frame)
            case wire.Release():
                self.lender.release(frame.lease)
            case wire.Refuse():
                if link := self._sending.get(frame[:2]):
                    link.on_refuse(frame)
            case wire.Chunk() if not frame.data:
                self.acknowledge()
            case wire.Chunk():
                self._chunks += frame.data
                if len(self._chunks) > MAX_MESSAGE_BYTES:
                    raise PeerError("it sent a message over the size limit")
            case wire.NewBlock() if self.trusted:
                self.borrower.add(frame, descriptors)
            case wire.Forget():
                self.borrower.forget(frame.block)
            case Endpoint() if frame.id not in self.endpoints and len(self.endpoints) < MAX_ENDPOINTS:
                self.endpoints[frame.id] = frame
                for ours in self._exchange.endpoints.values():
                    if isinstance(ours, self._serves):
                        self._match(ours, frame)
            case wire.Withdraw():
                self.endpoints.pop(frame.endpoint, None)
                self._end_links(sending_end=1, endpoint=frame.endpoint)
            case wire.Survey() if not self._surveyed:  # or one that never reads could fill our memory
                self._report_links()
            case _:
                raise PeerError(f"it sent an unexpected {type(frame).__name__} frame")

    def acknowledge(self) -> None:
        self.acknowledgement_can_wait = True
        while self._unacknowledged:
            self._unacknowledged.pop().acknowledge()

    def borrow(self, part: wire.Part, counted_by: Receiver | None) -> BlockStorage:
        def give_back() -> None:
            self._finished_with.append((part.lease, counted_by))
            self._exchange.release_soon(self)

        storage = self.borrower.borrow(part, give_back)
        if counted_by is not None:
            counted_by.borrowed += 1
        return storage

    def send_releases(self) -> None:
        # All in one turn at the lock: with a turn each, releases fell behind a flood of arrivals.
        if self._finished_with:
            with self._exchange.lock:
                while self._finished_with:
                    lease, counted_by = self._finished_with.popleft()
                    if counted_by is not None:
                        counted_by.borrowed -= 1
                    self.channel.send(wire.Release(lease))

    def return_unused(self, frame: wire.Data) -> None:
        for part in frame.parts:
            if part.block != wire.IN_PROCESS:
                self.channel.send(wire.Release(part.lease))

    def close(self) -> None:
        self.lender.close()  # first, so that blocks are retired before anything lets go of them
        self.borrower.close()
        for links in (self._sending, self._receiving):
            while links:
                links.popitem()[1].end()
        self._unacknowledged.clear()
        self._chunks = bytearray()

    def _report_links(self) -> None:
        self._surveyed = True
        for number, ours in self._exchange.endpoints.items():
            for link in ours.reports():
                texts = link.peer, link.backend or "", link.reason or ""
                peer, backend, reason = (text[: wire.MAX_REASON_BYTES] for text in texts)
                self.channel.send(
                    wire.LinkReport(number, peer, backend, reason, link.delivered, link.dropped, link.torn)
                )
        self.channel.send(wire.Survey())

    def _send_locked(self, frame: wire.Frame) -> None:
        with self._exchange.lock:
            self.channel.send(frame)

    def _match(self, ours: Sender | Receiver, theirs: Endpoint) -> None:
        if ours.endpoint.topic != theirs.topic or ours.endpoint.publishes == theirs.publishes:
            return
        publisher, subscription = (theirs, ours.endpoint) if theirs.publishes else (ours.endpoint, theirs)
        if problem := negotiation.mismatch(publisher, subscription):
            self._exchange.log.warning(f"no messages will pass on {theirs.topic} with {self.name}: {problem}")
        elif isinstance(ours, Sender):
            self._sending[publisher.id, subscription.id] = ours.connect(self, theirs)
        else:
            self._receiving[publisher.id, subscription.id] = ours.connect(self, theirs)

    def _end_links(self, sending_end: int, endpoint: int) -> None:
        """`sending_end` is where the endpoint stands in a sending link's key: 0 if it is ours, else 1."""
        for key in [key for key in self._sending if key[sending_end] == endpoint]:
            self._sending.pop(key).end()
        for key in [key for key in self._receiving if key[1 - sending_end] == endpoint]:
            self._receiving.pop(key).end()

    def _on_data(self, frame: wire.Data) -> None:
        if self._chunks:
            whole, self._chunks = self._chunks, bytearray()
            whole += frame.payload
            frame = frame._replace(payload=memoryview(whole))
        for part in frame.parts:
            if part.block == wire.IN_PROCESS and not self.same_process:
                raise PeerError("it named a Buffer of this process")
        if link := self._receiving.get(frame[:2]):
            link.on_data(frame)
            self._unacknowledged.add(link)
            if link.credits > 1:
                self.acknowledgement_can_wait = False
        elif frame.parts and not self.trusted:
            raise PeerError("it sent a Buffer, though it can share no memory with this node")
        else:  # the subscription has just been destroyed
            self.return_unused(frame)
