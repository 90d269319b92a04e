"""The local lane: a node's Unix sockets, and who serves them.

A thread that waits in `spin` reads them itself, which spares each message a hand-over between threads.
At all other times the lane's own thread does, so a node that is busy or never spins still keeps up.
"""

import contextlib
import os
import select
import socket
import time

from rosbuf import _process, _signals
from rosbuf._process import BackgroundThread, Descriptor, LiveSet
from rosbuf.transport.channel import Channel
from rosbuf.transport.directory import Listing
from rosbuf.transport.exchange import Exchange

_FRAMES_PER_TURN = 32
_MOST_EVENTS = 32
_RETRY_SEC = 0.05
_SETTLING_ROUNDS = 8
_TICK_SEC = 0.001  # epoll rounds its timeout up to this

_lanes: "LiveSet[LocalLane]" = LiveSet()
os.register_at_fork(after_in_child=_lanes.clear)


def settle() -> None:
    """Let this process's nodes finish their introductions, so that they match before the caller goes on."""
    quiet = 0
    for _ in range(_SETTLING_ROUNDS):
        busy = [lane.serve() for lane in _lanes]
        quiet = 0 if any(busy) else quiet + 1
        if quiet == 2:  # a lane's own thread may have been answering during the first
            return


class _Poller:
    """An epoll object with a bell."""

    def __init__(self) -> None:
        epoll = select.epoll()
        self.register, self.modify, self.unregister = epoll.register, epoll.modify, epoll.unregister
        self.poll, self.fileno, self._epoll = epoll.poll, epoll.fileno, epoll
        self._bell = Descriptor(os.eventfd(0, os.EFD_CLOEXEC | os.EFD_NONBLOCK))
        self._rung = False
        self.register(self._bell, select.EPOLLIN)
        _process.close_on_fork(self)

    def ring(self) -> None:
        """End every `poll` until `hush`. Both are called under the exchange's lock."""
        if not self._rung:
            self._rung = True
            os.eventfd_write(self._bell.fileno(), 1)

    def hush(self) -> None:
        if self._rung:
            self._rung = False
            os.eventfd_read(self._bell.fileno())

    def close(self) -> None:
        self._epoll.close()
        self._bell.close()


class LocalLane:
    def __init__(self, exchange: Exchange, domain_id: int) -> None:
        self._exchange = exchange
        self._closed = False
        self._channels: dict[int, Channel] = {}
        self._short_of_resources: set[Channel] = set()
        self._accept_again_at: float | None = None
        # A lane that fails half-way must not leave a socket that others connect to and nobody serves.
        with contextlib.ExitStack() as undo:
            self._poller = undo.enter_context(contextlib.closing(_Poller()))
            # The lane's thread sleeps on this one, so it can be made deaf to the sockets without waking.
            self._standby = undo.enter_context(contextlib.closing(_Poller()))
            self._standby.register(self._poller, select.EPOLLIN)
            self._listing = Listing(domain_id, exchange.identity.id)
            undo.callback(self._leave)
            self._poller.register(self._listing.listener, select.EPOLLIN)
            self._dial()
            undo.pop_all()
        _lanes.add(self)
        self._thread = BackgroundThread("local-lane", self._run)

    def close(self) -> None:
        _lanes.discard(self)
        self._leave()
        self._thread.join()
        self._poller.close()
        self._standby.close()

    def serve(self) -> bool:
        """Handle what is ready now. Returns whether anything was."""
        with self._exchange.lock:
            events = [] if self._closed else self._poller.poll(0)
            self._handle(events, _FRAMES_PER_TURN, hurried=False)
        return bool(events)

    def wait_for_arrivals(self, timeout: float) -> None:
        """Like `exchange.arrived.wait`, but this thread serves the sockets meanwhile."""
        lock, arrived = self._exchange.lock, self._exchange.arrived
        if arrived.on_notify or timeout < 2 * _TICK_SEC:  # another thread does, or a timer would be late
            arrived.wait(timeout)
            return
        try:
            arrived.on_notify = self._poller.ring
            self._standby.modify(self._poller, 0)
            events = lock.set_aside_for(self._poller.poll, min(timeout - _TICK_SEC, _signals.SLICE_SEC))
            arrived.on_notify = None
            # Mostly there is one frame. Asking whether there are more costs less than failing to read one.
            self._handle(events, 1, hurried=True)
            if events and (events := self._poller.poll(0, _MOST_EVENTS)):
                self._handle(events, _FRAMES_PER_TURN, hurried=True)
        except (OSError, ValueError):
            if not self._closed:
                raise
        finally:
            arrived.on_notify = None
            if not self._closed:
                self._poller.hush()
                self._standby.modify(self._poller, select.EPOLLIN)
        lock.let_handlers_run()

    def _handle(self, events: list[tuple[int, int]], most_frames: int, hurried: bool) -> None:
        if self._closed:
            return
        was_retrying = self._retrying()
        for number, event in events:
            if channel := self._channels.get(number):
                if event & select.EPOLLOUT:
                    self._flush(channel)
                if event & ~select.EPOLLOUT and not self._exchange.read(channel, most_frames, hurried):
                    self._remove(channel)
            elif number == self._listing.listener.fileno():
                self._accept()
        if self._retrying():
            self._retry()
            if not was_retrying:
                self._standby.ring()  # its thread may be asleep with no timeout

    def _retrying(self) -> bool:
        return bool(self._short_of_resources or self._accept_again_at)

    def _retry(self) -> None:
        for channel in list(self._short_of_resources):
            self._flush(channel)
        if self._accept_again_at is not None and time.monotonic() >= self._accept_again_at:
            self._accept_again_at = None
            self._poller.modify(self._listing.listener, select.EPOLLIN)

    def _dial(self) -> None:
        # The node reaches its own subscriptions as it reaches any others.
        near, far = socket.socketpair(socket.AF_UNIX, socket.SOCK_SEQPACKET)
        self._add(near, self._exchange.identity.id)
        self._add(far, None)
        for node_id, connection in self._listing.dial_others():
            if isinstance(connection, OSError):
                self._exchange.log.warning(f"cannot reach the node {node_id}: {connection}")
            else:
                self._add(connection, node_id)

    def _leave(self) -> None:
        with self._exchange.lock:
            self._closed = True
            self._exchange.arrived.on_notify = None
            self._standby.ring()
            self._listing.close()
            for channel in list(self._channels.values()):
                self._exchange.disconnect(channel)
                self._remove(channel)

    def _run(self) -> None:
        while not self._closed:
            self._standby.poll(_RETRY_SEC if self._retrying() else None)
            with self._exchange.lock:
                self._standby.hush()
                self.serve()

    def _accept(self) -> None:
        try:
            self._add(self._listing.listener.accept()[0], None)
        except BlockingIOError:
            pass
        except OSError as error:  # out of descriptors: the newcomer waits in the backlog
            self._exchange.log.warning(
                f"cannot accept a peer: {error}; raise `ulimit -n`", extra={"throttle_duration_sec": 10}
            )
            self._poller.modify(self._listing.listener, 0)
            self._accept_again_at = time.monotonic() + _RETRY_SEC

    def _add(self, connection: socket.socket, dialled: str | None) -> None:
        self._channels[connection.fileno()] = channel = Channel(connection)
        self._poller.register(connection, select.EPOLLIN)
        channel.on_backlog = lambda: self._poller.modify(connection, select.EPOLLIN | select.EPOLLOUT)
        self._exchange.connect(channel, dialled)

    def _remove(self, channel: Channel) -> None:
        del self._channels[channel.socket.fileno()]
        self._short_of_resources.discard(channel)
        self._poller.unregister(channel.socket)
        channel.close()

    def _flush(self, channel: Channel) -> None:
        channel.flush()
        wait_for_room = bool(channel.backlog) and channel.socket_full
        self._poller.modify(channel.socket, select.EPOLLIN | (select.EPOLLOUT if wait_for_room else 0))
        if channel.backlog and not wait_for_room:
            self._short_of_resources.add(channel)
        else:
            self._short_of_resources.discard(channel)
