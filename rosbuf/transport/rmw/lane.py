"""One node's place in the ROS graph: who is reached through the middleware, and who is not."""

from collections.abc import Callable

from rosbuf.transport.exchange import Exchange
from rosbuf.transport.rmw.base import Middleware, RemoteEndpoint
from rosbuf.transport.rmw.topics import RmwReceiver, RmwSender

_CATCH_UP_ROUNDS = 64


class RmwLane:
    """A node that is on the local lane is left out here, so each pair has one lane from its first message."""

    def __init__(self, exchange: Exchange, middleware: Middleware, serve_local: Callable[[], bool]):
        self._exchange = exchange
        self._middleware = middleware
        self._serve_local = serve_local
        self._remotes: dict[bytes, RemoteEndpoint] = {}
        self._local_gids: set[bytes] = set()
        self._ours: list[RmwSender | RmwReceiver] = []
        self._leaving: list[RmwSender | RmwReceiver] = []  # removed, but not yet fully closed
        middleware.join(self)

    def add(self, ours: RmwSender | RmwReceiver) -> None:
        with self._exchange.lock:
            self._ours.append(ours)
            for remote in self._remotes.values():
                ours.meet(remote)
        try:
            ours.open(self._middleware)
        except BaseException:
            with self._exchange.lock:
                self._ours.remove(ours)
            raise

    def remove(self, ours: RmwSender | RmwReceiver) -> None:
        with self._exchange.lock:
            if ours not in self._ours:
                return
            self._leaving.append(ours)
            self._ours.remove(ours)
        ours.close()  # outside the lock, which the middleware's threads may be waiting for
        with self._exchange.lock:
            self._leaving.remove(ours)

    def close(self) -> None:
        """Ends what an interrupted removal left open, unsent, so that the middleware can be closed."""
        with self._exchange.lock:
            remaining = self._ours + self._leaving
        for ours in remaining:
            if isinstance(ours, RmwSender):
                ours.abort()
        for ours in remaining:
            ours.close()

    def appeared(self, remote: RemoteEndpoint) -> None:
        if remote.node_id not in self._exchange.met:
            # A neighbour says hello before it shows itself in the graph, so the hello is here to be read.
            for _ in range(_CATCH_UP_ROUNDS):
                if not self._serve_local():
                    break
        with self._exchange.lock:
            if remote.gid not in self._remotes and self._is_local(remote):
                self._local_gids.add(remote.gid)
                return
            self._remotes[remote.gid] = remote
            for ours in self._ours:
                ours.meet(remote)
            self._exchange.changed.notify_all()

    def left(self, gid: bytes) -> None:
        with self._exchange.lock:
            self._local_gids.discard(gid)
            if self._remotes.pop(gid, None) is not None:
                for ours in self._ours:
                    ours.part(gid)
                self._exchange.changed.notify_all()

    def _is_local(self, remote: RemoteEndpoint) -> bool:
        connected = (peer.identity.id for peer in self._exchange.peers.values())
        return (
            remote.gid in self._local_gids
            or remote.node_id in self._exchange.met
            or remote.node_id in connected
        )
