"""The local lane: a node's Unix sockets, and the thread that serves them whether or not it spins."""

import contextlib
import os
import select
import socket
import time

from rosbuf import _process
from rosbuf._process import BackgroundThread, Descriptor, LiveSet
from rosbuf.transport.channel import Channel
from rosbuf.transport.directory import Listing
from rosbuf.transport.exchange import Exchange

_FRAMES_PER_TURN = 32
_RETRY_SEC = 0.05
_IDLE_SEC = 5.0  # only so that a retry noted by another thread's `settle` is never forgotten
_SETTLING_ROUNDS = 8

_lanes: "LiveSet[LocalLane]" = LiveSet()
os.register_at_fork(after_in_child=_lanes.clear)


def settle() -> None:
    """Let this process's nodes finish their introductions, so that they match before the caller goes on."""
    quiet = 0
    for _ in range(_SETTLING_ROUNDS):
        busy = [lane.serve(0) for lane in _lanes]
        quiet = 0 if any(busy) else quiet + 1
        if quiet == 2:  # a lane's own thread may have been answering during the first
            return


class _Poller:
    """An epoll object, which by itself cannot be weakly referenced."""

    def __init__(self) -> None:
        epoll = select.epoll()
        self.register, self.modify, self.unregister = epoll.register, epoll.modify, epoll.unregister
        self.poll, self._epoll = epoll.poll, epoll

    def close(self) -> None:
        self._epoll.close()


class LocalLane:
    def __init__(self, exchange: Exchange, domain_id: int) -> None:
        self._exchange = exchange
        self._closed = False
        self._channels: dict[int, Channel] = {}
        self._short_of_resources: set[Channel] = set()
        self._accept_again_at: float | None = None
        # A lane that fails half-way must not leave a socket that others connect to and nobody serves.
        with contextlib.ExitStack() as undo:
            self._poller = _process.close_on_fork(_Poller())
            undo.callback(self._poller.close)
            self._bell = Descriptor(os.eventfd(0, os.EFD_CLOEXEC | os.EFD_NONBLOCK))
            undo.callback(self._bell.close)
            self._poller.register(self._bell, select.EPOLLIN)  # rung once, to stop the thread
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
        os.eventfd_write(self._bell.fileno(), 1)
        self._thread.join()
        self._poller.close()
        self._bell.close()

    def serve(self, timeout: float) -> bool:
        try:
            events = self._poller.poll(timeout)
        except (OSError, ValueError):
            if self._closed:
                return False
            raise
        with self._exchange.lock:
            if self._closed:
                return False
            for number, event in events:
                if number == self._listing.listener.fileno():
                    self._accept()
                elif channel := self._channels.get(number):
                    if event & select.EPOLLOUT:
                        self._flush(channel)
                    if event & ~select.EPOLLOUT and not self._exchange.read(channel, _FRAMES_PER_TURN):
                        self._remove(channel)
            for channel in list(self._short_of_resources):
                self._flush(channel)
            if self._accept_again_at is not None and time.monotonic() >= self._accept_again_at:
                self._accept_again_at = None
                self._poller.modify(self._listing.listener, select.EPOLLIN)
        return bool(events)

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
            self._listing.close()
            for channel in list(self._channels.values()):
                self._exchange.disconnect(channel)
                self._remove(channel)

    def _run(self) -> None:
        while not self._closed:
            self.serve(_RETRY_SEC if self._short_of_resources or self._accept_again_at else _IDLE_SEC)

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
