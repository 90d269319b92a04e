"""One SEQPACKET connection that never blocks: frames that the socket will not take wait here."""

import array
import errno
import socket
import struct
import time
from collections import deque
from collections.abc import Callable, Sequence

from rosbuf import _process
from rosbuf._process import Descriptor
from rosbuf.errors import PeerError
from rosbuf.transport import wire

_CREDENTIALS = struct.Struct("iII")
_ANCILLARY_BYTES = socket.CMSG_SPACE(4 * wire.MAX_DESCRIPTORS)
_PASSING = (errno.ETOOMANYREFS, errno.ENOBUFS, errno.ENOMEM)
_IN_FLIGHT_PATIENCE_SEC = 1.0
# Frames that a peer may send while as many wait for it to read them. Each may add an answer to those.
MOST_UNANSWERED = 50_000
_DESCRIPTORS_DROPPED = int(socket.MSG_CTRUNC)  # `&` on the enum itself takes a microsecond

# A frame and its descriptors; None for those if the kernel had to drop some.
Received = tuple[wire.Frame, Sequence[Descriptor] | None]


def _rights(descriptors: Sequence[Descriptor]) -> list[tuple[int, int, "array.array[int]"]]:
    if not descriptors:
        return []
    return [(socket.SOL_SOCKET, socket.SCM_RIGHTS, array.array("i", [each.fileno() for each in descriptors]))]


def _descriptors_in(ancillary: list[tuple[int, int, bytes]]) -> Sequence[Descriptor]:
    return [
        Descriptor(number)
        for level, kind, data in ancillary
        if (level, kind) == (socket.SOL_SOCKET, socket.SCM_RIGHTS)
        for number in array.array("i", data[: len(data) // 4 * 4])
    ]


class Channel:
    def __init__(self, connection: socket.socket) -> None:
        connection.setblocking(False)
        self.socket = _process.close_on_fork(connection)
        credentials = connection.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, _CREDENTIALS.size)
        self.user: int = _CREDENTIALS.unpack(credentials)[1]
        self.backlog: deque[tuple[wire.Frame, Sequence[Descriptor]]] = deque()
        self.on_backlog: Callable[[], None] = lambda: None
        self.socket_full = False  # if not, a backlog is the kernel's shortage, whose end no event tells
        self._writable = True
        self._unanswered = 0
        self._descriptors_refused_at: float | None = None

    def send(self, frame: wire.Frame, descriptors: Sequence[Descriptor] = ()) -> None:
        if not (self.backlog or descriptors):
            try:
                self.socket.send(wire.encode(frame), socket.MSG_NOSIGNAL)
                return
            except OSError:
                pass  # `flush` will meet it again
        if self._writable:
            self.backlog.append((frame, descriptors))
            if len(self.backlog) == 1:
                self.flush()
                if self.backlog:
                    self.on_backlog()

    def flush(self) -> None:
        while self.backlog:
            frame, descriptors = self.backlog[0]
            try:
                self.socket.sendmsg([wire.encode(frame)], _rights(descriptors), socket.MSG_NOSIGNAL)
            except OSError as error:
                if error.errno == errno.ETOOMANYREFS and self._refused_for_long():
                    self.backlog[0] = frame, ()  # the peer's import then fails, and it asks for bytes
                    continue
                self.socket_full = isinstance(error, BlockingIOError)
                if not self.socket_full and error.errno not in _PASSING:
                    self._stop_sending()
                return
            self.backlog.popleft()
            self._unanswered = min(self._unanswered, len(self.backlog))
            if descriptors:
                self._descriptors_refused_at = None

    def _refused_for_long(self) -> bool:
        """Unread descriptors count against the whole user. A burst soon passes; a stopped peer's never do."""
        now = time.monotonic()
        self._descriptors_refused_at = self._descriptors_refused_at or now
        return now - self._descriptors_refused_at > _IN_FLIGHT_PATIENCE_SEC

    def _stop_sending(self) -> None:
        """What the peer sent before it left is still there to read, so the connection stays until then."""
        self._writable = False
        self.backlog.clear()
        self.socket.shutdown(socket.SHUT_RDWR)

    def receive(self) -> Received | None:
        """The next frame, or None if there is none yet. Raises EOFError at the end."""
        while True:
            try:
                packet, ancillary, flags, _ = self.socket.recvmsg(
                    wire.MAX_FRAME_BYTES + 1, _ANCILLARY_BYTES, socket.MSG_CMSG_CLOEXEC
                )
                break
            except BlockingIOError:
                return None
            except ConnectionResetError:
                continue  # a peer that closed with input unread is reported before its last messages
            except OSError as error:
                raise PeerError(f"its socket failed ({error})") from error
        descriptors = _descriptors_in(ancillary) if ancillary else ()
        if not packet:
            raise EOFError
        if self.backlog:
            self._unanswered += 1
            if self._unanswered > MOST_UNANSWERED:
                raise PeerError("it keeps sending, but does not read the answers")
        return wire.decode(packet), None if flags & _DESCRIPTORS_DROPPED else descriptors

    def close(self) -> None:
        self._writable = False
        self.backlog.clear()
        self.socket.close()
