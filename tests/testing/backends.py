"""Factories for `check_backend`, which its processes import: one sound, the rest with one fault each."""

import ctypes
import os

from rosbuf.backends import Backend, Block, memfd
from rosbuf.backends.cuda.backend import CudaBackend
from rosbuf.testing import SimulatedDriver


def simulated():
    return CudaBackend(SimulatedDriver())


class PlainBlock(Block):
    def __init__(self, memory, capacity, writable):
        super().__init__(memfd.map_shared(memory, capacity, writable=writable), capacity)
        self.memory = memory

    def export(self):
        return b"", [self.memory.duplicate()]

    def unmap(self):
        memfd.unmap(self.address, self.capacity)
        self.memory.close()


class Plain(Backend):
    name = "plain"
    Block = PlainBlock

    def create_block(self, capacity):
        return self.Block(memfd.create("plain", capacity), capacity, True)

    def import_block(self, capacity, metadata, descriptors):
        return self.Block(descriptors[0].duplicate(), capacity, False)


class CalledCpu(Plain):
    name = "cpu"


class IgnoresCapacity(Plain):
    def create_block(self, capacity):
        return super().create_block(self.granularity)


class SharesOneFile(Plain):
    def __init__(self):
        self.memory = memfd.create("plain", 2**20)

    def create_block(self, capacity):
        return self.Block(self.memory.duplicate(), capacity, True)


class ExportsItsOwnDescriptor(Plain):
    class Block(PlainBlock):
        def export(self):
            return b"", [self.memory]


class CannotImport(Plain):
    def import_block(self, capacity, metadata, descriptors):
        raise OSError("no such heap")


class ImportsNothing(Plain):
    def import_block(self, capacity, metadata, descriptors):
        block = super().import_block(capacity, metadata, descriptors)
        block.address = self.granularity  # below the lowest address that Linux maps
        return block


class ImportsWritable(Plain):
    def import_block(self, capacity, metadata, descriptors):
        return self.Block(descriptors[0].duplicate(), capacity, True)


class ImportsASnapshot(Plain):
    def import_block(self, capacity, metadata, descriptors):
        snapshot = memfd.create("plain", capacity)
        os.write(snapshot.fileno(), os.pread(descriptors[0].fileno(), capacity, 0))
        return self.Block(snapshot, capacity, False)


class NeverUnmaps(Plain):
    class Block(PlainBlock):
        def unmap(self):
            self.memory.close()


class WipesOnUnmap(Plain):
    class Wiping(PlainBlock):
        def unmap(self):
            ctypes.memset(self.address, 0, self.capacity)
            super().unmap()

    def create_block(self, capacity):
        return self.Wiping(memfd.create("plain", capacity), capacity, True)
