"""A publisher's side of the local lane: one link per matched subscription."""

import itertools
from collections import deque
from collections.abc import Iterator
from functools import partial
from typing import TYPE_CHECKING

from rosbuf import _housekeeping
from rosbuf.backends.base import Block, BlockStorage
from rosbuf.msg._message import Message
from rosbuf.transport import negotiation, sharing, wire
from rosbuf.transport.endpoints import Endpoint, Link, Offer
from rosbuf.transport.leases import Flow, window_for
from rosbuf.transport.outgoing import Outgoing, Payload, check_fields, finish_buffers

if TYPE_CHECKING:
    from rosbuf.transport.exchange import Exchange
    from rosbuf.transport.peer import Peer

# What "keep all" holds for one subscriber before publish waits; for a best-effort one, before it drops.
KEEP_ALL_MESSAGES = 1024
KEEP_ALL_LARGE_MESSAGES = 32
_TOO_MANY = f"the message has over {wire.MAX_SHARED_BUFFERS} shareable Buffers"


class Sender:
    def __init__(self, exchange: "Exchange", endpoint: Endpoint) -> None:
        self.exchange = exchange
        self.endpoint = endpoint
        self.links: list[SendingLink] = []
        kept = (endpoint.depth or KEEP_ALL_MESSAGES) if endpoint.transient_local else 0
        self.history: deque[Outgoing] = deque(maxlen=kept)

    def publish(self, message: Message) -> None:
        buffers = finish_buffers(message)
        if not self.has_audience():
            check_fields(message, buffers)
            return
        outgoing = Outgoing(message, buffers, self.exchange.backends)
        with self.exchange.lock:
            self.distribute(outgoing)

    def has_audience(self) -> bool:
        return bool(self.links) or self.endpoint.transient_local

    def distribute(self, outgoing: Outgoing) -> None:
        """Runs under the exchange's lock."""
        if not self.endpoint.depth:
            self.exchange.wait_for_room(self)
        self.history.append(outgoing)
        for link in self.links:
            link.offer(outgoing)

    def reports(self) -> list[Link]:
        return [link.report() for link in self.links]

    def connect(self, peer: "Peer", subscription: Endpoint) -> "SendingLink":
        link = SendingLink(self, peer, subscription)
        self.links.append(link)
        if subscription.transient_local:
            for outgoing in self.history:
                link.offer(outgoing)
        return link

    def held_blocks(self) -> Iterator[tuple[str, Block]]:
        holders = [(f"the history of {self.endpoint.topic}", list(self.history))]
        holders += [(link.holder, link.queued()) for link in list(self.links)]
        for holder, messages in holders:
            for outgoing in messages:
                yield from ((holder, storage.block) for storage in outgoing.shared.values())


class SendingLink:
    """All methods run under the exchange's lock."""

    def __init__(self, sender: Sender, peer: "Peer", subscription: Endpoint) -> None:
        self._sender = sender
        self._peer = peer
        self._subscription = subscription
        self._ids = sender.endpoint.id, subscription.id
        self.holder = f"{peer.name} (subscribed to {subscription.topic})"
        lossless = not sender.endpoint.depth and subscription.reliable
        depth = None if lossless else sender.endpoint.depth or KEEP_ALL_LARGE_MESSAGES
        self._lossless = lossless
        self.flow: Flow[Outgoing] = Flow(window_for(subscription.depth), depth)
        self._reasons: dict[str, str | None] = {}
        self._lends: set[str] = set()  # the backends whose blocks it has lent, and goes on lending
        self._carries_shm = peer.trusted
        self._repeats: deque[tuple[int, Outgoing, str]] = deque()
        self._preparing = False
        self._ended = False
        self._backend: str | None = None
        self._reason: str | None = None
        self._reasons_logged = negotiation.ReasonsLogged()
        self._fates = dict.fromkeys(wire.Fate, 0)

    def report(self) -> Link:
        sent, torn, lost = self._fates.values()
        return Link(self._peer.name, self._backend, self._reason, sent, self.flow.dropped + lost, torn)

    def queued(self) -> list[Outgoing]:
        return [outgoing for _, outgoing in [*self.flow.waiting, *self.flow.admitted]]

    def congested(self) -> bool:
        waiting = self.flow.waiting
        if not self._lossless or len(waiting) < KEEP_ALL_LARGE_MESSAGES:
            return False
        large = itertools.islice((1 for _, each in waiting if each.large), KEEP_ALL_LARGE_MESSAGES)
        return len(waiting) >= KEEP_ALL_MESSAGES or sum(large) == KEEP_ALL_LARGE_MESSAGES

    def awaited_node(self) -> str:
        """The id of the node whose spinning alone gives this link credit; empty if there is none."""
        return "" if self._subscription.depth else self._peer.identity.id

    def offer(self, outgoing: Outgoing) -> None:
        if not (self._goes_as_before(outgoing) and (sequence := self.flow.pass_through(outgoing))):
            self.flow.offer(outgoing)
            self.pump()
            return
        # What `pump` would come to, by a shorter way: a publisher pays this for each subscriber.
        parts: tuple[wire.Part, ...] = ()
        for index, storage in outgoing.shared.items():
            parts += (self._peer.lender.lend(index, storage, self.holder),)
        self._backend, self._reason = outgoing.backend, None
        self._send_frame(wire.Data(*self._ids, sequence, wire.Fate.SENT, "", parts, outgoing.outline))

    def on_ack(self, ack: wire.Ack) -> None:
        backlog = (frame for frame, _ in self._peer.channel.backlog)
        still_here = sum(isinstance(frame, wire.Data) and frame[:2] == self._ids for frame in backlog)
        self.flow.acknowledge(ack.received, ack.credits, still_here)
        self.pump()

    def on_refuse(self, refusal: wire.Refuse) -> None:
        outgoing = self.flow.repeat(refusal.sequence)
        if refusal.backend in (*self._reasons, "shm"):
            self._give_up(refusal.backend, refusal.reason)
        self._fates[wire.Fate.SENT] -= 1
        self._repeats.append((refusal.sequence, outgoing, refusal.reason))
        self.pump()

    def hurry(self) -> None:
        """For a publisher that is closing: send everything, and ask for the acknowledgements now."""
        self.flow.admit_all()
        self.pump()
        if self.flow.unconfirmed:
            self._peer.channel.send(wire.Chunk(b""))

    def end(self) -> None:
        self._ended = True
        self._sender.links.remove(self)

    def pump(self) -> None:
        while self._repeats and not self._preparing and self._send(*self._repeats[0]):
            self._repeats.popleft()
        while self.flow.admitted and not self._preparing and self._send(*self.flow.admitted[0]):
            self.flow.mark_sent()

    def _give_up(self, backend: str, reason: str) -> None:
        self._reasons[backend] = reason
        self._lends.discard(backend)
        self._carries_shm = self._carries_shm and backend != "shm"

    def _announce(self, storage: BlockStorage) -> bool:
        try:
            self._peer.lender.announce(storage)
        except Exception as error:  # whatever a backend raises, the message can still go as bytes
            self._give_up(
                storage.backend_type, f"the publisher could not export {storage.backend_type}: {error}"
            )
            return False
        return True

    def _fallback_reason(self, storage: BlockStorage) -> str | None:
        backend = storage.backend
        if backend.name not in self._reasons:
            offers = {backend.name: Offer(backend.device, backend.cannot_share or "")}
            self._reasons[backend.name] = negotiation.fallback_reason(
                backend.name, self._sender.exchange.party(offers), self._peer.party(self._subscription.offers)
            )
        if self._reasons[backend.name] is None and not self._peer.same_process and self._announce(storage):
            self._lends.add(backend.name)
        return self._reasons[backend.name]

    def _send(self, sequence: int, outgoing: Outgoing, refused_because: str | None = None) -> bool:
        """Returns False if the message is not ready; `pump` is then called again when it is."""
        if outgoing.torn():
            self._sender.exchange.log.warning(f"a torn message on {self._subscription.topic} was not sent")
            return self._send_frame(wire.Data(*self._ids, sequence, wire.Fate.TORN))
        peer, reasons = self._peer, self._reasons_to_copy(outgoing.shared, refused_because)
        copied = frozenset(reasons)
        shared = {index: storage for index, storage in outgoing.shared.items() if index not in copied}
        ordered = peer.same_process or all(each.usable_at_once for each in shared.values())
        if copied not in outgoing.payloads or not (ordered or outgoing.finished()):
            self._preparing = True
            _housekeeping.when(outgoing.finished, partial(self._prepare, outgoing, copied))
            return False
        payload = outgoing.payloads[copied]
        if payload is None:
            return self._send_frame(wire.Data(*self._ids, sequence, wire.Fate.LOST))

        parts = [
            sharing.hand_over(index, outgoing.buffers[index])
            if peer.same_process
            else peer.lender.lend(index, storage, self.holder)
            for index, storage in shared.items()
        ]
        reason = next(iter(reasons.values()), negotiation.CPU_DATA if outgoing.has_cpu_data else "")
        self._backend = next((each.backend_type for each in shared.values()), "cpu")
        self._reason = reason or None
        if reason and self._reasons_logged.is_news(reason):
            self._sender.exchange.log.info(
                f"{peer.name} gets CPU bytes on {self._subscription.topic}: {reason}"
            )
        inline = self._send_payload(payload, parts, by_block=self._carries_shm and not refused_because)
        return self._send_frame(wire.Data(*self._ids, sequence, wire.Fate.SENT, reason, tuple(parts), inline))

    def _goes_as_before(self, outgoing: Outgoing) -> bool:
        """Whether there is nothing to negotiate, to announce, to copy or to wait for."""
        lends, lender = self._lends, self._peer.lender
        for each in outgoing.shared.values():
            if not (each.backend_type in lends and each.usable_at_once and lender.has_announced(each.block)):
                return False
        return outgoing.fits_one_frame and not (outgoing.has_cpu_data or self._repeats or outgoing.torn())

    def _reasons_to_copy(
        self, shared: dict[int, BlockStorage], refused_because: str | None
    ) -> dict[int, str]:
        reasons: dict[int, str] = {}
        for seen, (index, storage) in enumerate(shared.items()):
            full = seen - len(reasons) == wire.MAX_SHARED_BUFFERS
            if why := refused_because or (_TOO_MANY if full else self._fallback_reason(storage)):
                reasons[index] = why
        return reasons

    def _send_payload(self, payload: Payload, parts: list[wire.Part], by_block: bool) -> bytes | memoryview:
        """Lend its block, or send all but the end of it ahead. Returns what is left for the Data frame."""
        if by_block and payload.storage is not None and self._announce(payload.storage):
            parts.append(self._peer.lender.lend(wire.PAYLOAD, payload.storage, self.holder))
            return b""
        step = wire.MAX_INLINE_BYTES
        *ahead, last = range(0, len(payload.cdr), step)
        for start in ahead:
            self._peer.channel.send(wire.Chunk(payload.cdr[start : start + step]))
        return payload.cdr[last:]

    def _send_frame(self, frame: wire.Data) -> bool:
        self._fates[frame.fate] += 1
        self._peer.channel.send(frame)
        return True

    def _prepare(self, outgoing: Outgoing, copied: frozenset[int]) -> None:
        try:
            if not self._ended:
                outgoing.prepare(copied)  # outside the lock, so that nobody else waits for the download
        finally:
            with self._sender.exchange.lock:
                self._preparing = False
                if not self._ended:
                    self.pump()
