"""The control channel between the launcher and one worker: a JSON object per packet."""

import json
import socket
from contextlib import suppress
from typing import Any

Event = dict[str, Any]

_LARGEST_PACKET = 1 << 16


class Channel:
    def __init__(self, end: socket.socket) -> None:
        self._socket = end

    @classmethod
    def pair(cls) -> tuple["Channel", "Channel"]:
        first, second = socket.socketpair(socket.AF_UNIX, socket.SOCK_SEQPACKET)
        return cls(first), cls(second)

    def send(self, kind: str, **fields: Any) -> None:
        with suppress(ConnectionError):  # `receive` reports it
            self._socket.send(json.dumps({"kind": kind, **fields}).encode())

    def receive(self) -> Event | None:
        """The next event, or None once the other end is gone and all that it sent has been read."""
        try:
            packet = self._socket.recv(_LARGEST_PACKET)
        except ConnectionResetError:  # comes once, and ahead of the peer's last words
            packet = self._socket.recv(_LARGEST_PACKET)
        return json.loads(packet) if packet else None

    def fileno(self) -> int:
        return self._socket.fileno()

    def close(self) -> None:
        self._socket.close()
