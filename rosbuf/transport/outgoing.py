"""A published message: a snapshot that all links share, downloaded and serialised at most once."""

import copy
import threading
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from rosbuf._storage import Outcome, Write
from rosbuf.backends.base import BlockStorage
from rosbuf.backends.registry import Registry
from rosbuf.buffer import Buffer, storage_of
from rosbuf.errors import BackendError
from rosbuf.msg import _cdr
from rosbuf.msg._message import Message
from rosbuf.transport import wire

NOTHING_COPIED: frozenset[int] = frozenset()
_EMPTY = np.empty(0, np.uint8)


class Payload(NamedTuple):
    cdr: memoryview
    storage: BlockStorage | None  # the shm block that holds it, if it is large


def finish_buffers(message: Message) -> list[Buffer]:
    """The message's Buffers, with open writers closed. Refuses one that was never written."""
    buffers = _cdr.buffers_in(message)
    _cdr.check_size(sum(map(len, buffers)))
    for buffer in buffers:
        storage_of(buffer).end_write()
        storage_of(buffer).closed_write()
    return buffers


def check_fields(message: Message, buffers: list[Buffer]) -> None:
    """So that a bad field is an error whether or not anyone listens."""
    _cdr.serialize(message, [_EMPTY] * len(buffers))


class Outgoing:
    def __init__(self, message: Message, buffers: list[Buffer], backends: Registry) -> None:
        self._type = type(message)
        self._backends = backends
        self.shared: dict[int, Buffer] = {}
        self.has_cpu_data = False
        self._writes: list[Write] = []
        self._preparing = threading.Lock()
        contents = [_EMPTY] * len(buffers)
        for index, buffer in enumerate(buffers):
            storage = storage_of(buffer)
            if isinstance(storage, BlockStorage) and storage.size:
                # Leases and fences span one hop, so what we received is passed on as a copy.
                self.shared[index] = buffer = copy.copy(buffer) if storage.received else buffer
            elif storage.size:
                self.has_cpu_data = True
                contents[index] = np.frombuffer(buffer, np.uint8)  # type: ignore[call-overload]
            self._writes.append(storage_of(buffer).closed_write())
        # Keyed by which shared Buffers the CDR holds as bytes. None: it could not be made.
        self.payloads: dict[frozenset[int], Payload | None] = {
            NOTHING_COPIED: self._serialize(message, contents)
        }
        self.large = bool(self.shared) or sum(map(len, contents)) > wire.MAX_INLINE_BYTES

    def storage(self, index: int) -> BlockStorage:
        storage = storage_of(self.shared[index])
        assert isinstance(storage, BlockStorage)
        return storage

    def torn(self) -> bool:
        return any(write.outcome() is Outcome.TORN for write in self._writes)

    def finished(self) -> bool:
        return self.torn() or all(write.outcome() is Outcome.COMPLETE for write in self._writes)

    def prepare(self, copied: frozenset[int]) -> None:
        """Make the payload for links that get the `copied` Buffers as bytes. Call it once `finished()`."""
        with self._preparing:
            if copied not in self.payloads:
                payload = None
                try:
                    payload = None if self.torn() else self._with_copies(copied)
                finally:
                    self.payloads[copied] = payload

    def _with_copies(self, copied: frozenset[int]) -> Payload:
        snapshot = self.payloads[NOTHING_COPIED]
        assert snapshot is not None
        message = _cdr.deserialize(snapshot.cdr, self._type)
        contents = [
            storage_of(self.shared[index] if index in copied else buffer)
            for index, buffer in enumerate(_cdr.buffers_in(message))
        ]
        return self._serialize(message, contents)

    def _serialize(self, message: Message, contents: Sequence[_cdr.Content]) -> Payload:
        storage = None

        def allocate(size: int) -> memoryview:
            nonlocal storage
            if size > wire.MAX_INLINE_BYTES:
                try:
                    storage = self._backends.get("shm").allocate(size)
                except BackendError:
                    pass  # it then travels through the socket
                else:
                    view = storage.host_view(writable=True)
                    assert view is not None
                    return view.data
            return _cdr.in_own_memory(size)

        return Payload(_cdr.serialize(message, contents, allocate), storage)
