"""The memory that crosses one connection: lent by one end, borrowed by the other."""

import itertools
import weakref
from collections.abc import Callable, Iterator, Sequence

from rosbuf._process import Descriptor
from rosbuf.backends.base import Backend, Block, BlockStorage
from rosbuf.backends.registry import Registry
from rosbuf.buffer import Buffer
from rosbuf.errors import PeerError, RosbufError
from rosbuf.transport import wire
from rosbuf.transport.channel import Channel
from rosbuf.transport.leases import Leases

# Between nodes of one process the Buffer itself is handed over. Its publisher holds it until it has arrived.
_handed_over: "weakref.WeakValueDictionary[int, Buffer]" = weakref.WeakValueDictionary()
_tokens = itertools.count(1)


def hand_over(field: int, buffer: Buffer) -> wire.Part:
    token = next(_tokens)
    _handed_over[token] = buffer
    return wire.Part(field, token, wire.IN_PROCESS, len(buffer), 0)


def take_over(part: wire.Part) -> Buffer | None:
    return _handed_over.pop(part.lease, None)


class Lender:
    def __init__(self, channel: Channel, on_block_freed: Callable[[int], None]) -> None:
        self._channel = channel
        self._on_block_freed = on_block_freed
        self._leases: Leases[tuple[str, BlockStorage]] = Leases()
        self._announced: weakref.WeakSet[Block] = weakref.WeakSet()

    def has_announced(self, block: Block) -> bool:
        return self in block.on_free

    def announce(self, storage: BlockStorage) -> None:
        """Send the block's descriptors, unless the peer has them. Raises what exporting raises."""
        block = storage.block
        if not self.has_announced(block):
            metadata, descriptors = block.export()
            frame = wire.NewBlock(block.id, block.capacity, storage.backend_type, metadata.hex())
            self._channel.send(frame, descriptors)
            self._announced.add(block)
            block.on_free[self] = self._on_block_freed

    def lend(self, field: int, storage: BlockStorage, holder: str) -> wire.Part:
        lease = self._leases.grant((holder, storage))
        return wire.Part(field, lease, storage.block.id, storage.size, storage.generation)

    def release(self, lease: int) -> None:
        self._leases.release(lease)

    def held_blocks(self) -> Iterator[tuple[str, Block]]:
        return ((holder, storage.block) for holder, storage in list(self._leases.held.values()))

    def close(self) -> None:
        for block in list(self._announced):
            block.on_free.pop(self, None)
        for _, storage in self._leases.abandon():
            storage.block.retired = True


class ImportFailedError(RosbufError):
    def __init__(self, backend: str, reason: str) -> None:
        super().__init__(reason)
        self.backend, self.reason = backend, reason


class Borrower:
    def __init__(self, backends: Registry) -> None:
        self._backends = backends
        self._blocks: dict[int, tuple[Backend, Block]] = {}
        self._failures: dict[int, tuple[str, str]] = {}

    def add(self, frame: wire.NewBlock, descriptors: Sequence[Descriptor] | None) -> None:
        if frame.block in self._blocks:
            raise PeerError("it announced a block twice")
        try:
            if not descriptors:
                raise OSError("its file descriptors did not arrive; raise `ulimit -n` on both sides")
            # shm also carries bytes; any other backend was started by the subscription that accepted it.
            backend = (
                self._backends.get("shm") if frame.backend == "shm" else self._backends.started[frame.backend]
            )
            block = backend.import_block(frame.capacity, bytes.fromhex(frame.metadata), descriptors)
            self._blocks[frame.block] = backend, block
        except Exception as error:  # whatever a backend raises, the message can still come as bytes
            reason = f"the subscriber could not import {frame.backend} memory: {error}"
            self._failures[frame.block] = frame.backend, reason

    def forget(self, block: int) -> None:
        self._blocks.pop(block, None)
        self._failures.pop(block, None)

    def check(self, parts: Sequence[wire.Part]) -> None:
        for part in parts:
            if part.block in self._failures:
                raise ImportFailedError(*self._failures[part.block])
            if part.block != wire.IN_PROCESS:
                known = self._blocks.get(part.block)
                if known is None or not 0 < part.size <= known[1].capacity:
                    raise PeerError("it sent a Buffer outside the blocks that it announced")

    def borrow(self, part: wire.Part, on_end: Callable[[], None]) -> BlockStorage:
        backend, block = self._blocks[part.block]
        return backend.receive(block, part.size, part.generation, on_end)

    def close(self) -> None:
        self._blocks.clear()
