"""The least that any transport must do: one block mapped by all, and a 16-byte message for each frame.

On the GPU a fence word orders the subscriber's stream after the write. Nothing keeps a frame from being
overwritten, and nothing survives a death.
"""

import mmap
import os
import socket
import struct
from typing import Any

from benchmarks.lane import Lane, Step
from benchmarks.memory import address_of, the_gpu
from rosbuf.backends import memfd

_MESSAGE = struct.Struct("QQ")  # the frame's number and size


def publisher(lane: Lane) -> Step:
    size = lane.case.size
    page = _new_file(lane, mmap.PAGESIZE if lane.on_gpu else size)
    if lane.on_gpu:
        gpu = the_gpu()
        handle = gpu.call("cuMemCreate", _block_size(size), _block_properties(), 0)
        block = int(gpu.call("cuMemExportToShareableHandle", handle, _by_descriptor(), 0))
        lane.cleanup.callback(os.close, block)
        descriptors, address, fence = [page, block], _map_block(lane, handle), _map_fence(lane, page)
    else:
        descriptors, address = [page], _map_file(lane, page)
    for peer in lane.peers:
        socket.send_fds(peer, [b"."], descriptors)

    def send() -> None:
        lane.write(address)
        if lane.on_gpu:
            gpu.call("cuStreamWriteValue32", gpu.stream_handle, fence, lane.frame, 0)
        message = _MESSAGE.pack(lane.frame, size)
        for peer in lane.peers:
            peer.send(message)

    return send


def subscriber(lane: Lane) -> Step:
    [peer] = lane.peers
    descriptors = socket.recv_fds(peer, 1, 2)[1]
    for each in descriptors:
        lane.cleanup.callback(os.close, each)
    if lane.on_gpu:
        gpu = the_gpu()
        handle = gpu.call("cuMemImportFromShareableHandle", descriptors[1], _by_descriptor())
        address, fence = _map_block(lane, handle), _map_fence(lane, descriptors[0])
    else:
        address = _map_file(lane, descriptors[0])

    def receive() -> None:
        frame, size = _MESSAGE.unpack(peer.recv(_MESSAGE.size))
        if lane.on_gpu:
            gpu.call("cuStreamWaitValue32", gpu.stream_handle, fence, frame, 0)
        lane.read(address, size)

    return receive


def _new_file(lane: Lane, size: int) -> int:
    memory = memfd.create("floor", size)
    lane.cleanup.callback(memory.close)
    return memory.fileno()


def _map_file(lane: Lane, descriptor: int) -> int:
    return address_of(lane.cleanup.enter_context(mmap.mmap(descriptor, 0)))


def _map_fence(lane: Lane, descriptor: int) -> int:
    gpu, address = the_gpu(), _map_file(lane, descriptor)
    gpu.call("cuMemHostRegister", address, mmap.PAGESIZE, gpu.cu.CU_MEMHOSTREGISTER_DEVICEMAP)
    lane.cleanup.callback(gpu.call, "cuMemHostUnregister", address)
    return int(gpu.call("cuMemHostGetDevicePointer", address, 0))


def _by_descriptor() -> Any:
    return the_gpu().cu.CUmemAllocationHandleType.CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR


def _on_this_gpu(description: Any) -> Any:
    description.location.type = the_gpu().cu.CUmemLocationType.CU_MEM_LOCATION_TYPE_DEVICE
    description.location.id = int(the_gpu().device)
    return description


def _block_properties() -> Any:
    cu = the_gpu().cu
    properties = _on_this_gpu(cu.CUmemAllocationProp())
    properties.type = cu.CUmemAllocationType.CU_MEM_ALLOCATION_TYPE_PINNED
    properties.requestedHandleTypes = _by_descriptor()
    return properties


def _block_size(size: int) -> int:
    gpu = the_gpu()
    minimum = gpu.cu.CUmemAllocationGranularity_flags.CU_MEM_ALLOC_GRANULARITY_MINIMUM
    granularity = int(gpu.call("cuMemGetAllocationGranularity", _block_properties(), minimum))
    return -(-size // granularity) * granularity


def _map_block(lane: Lane, handle: Any) -> int:
    gpu, size = the_gpu(), _block_size(lane.case.size)
    lane.cleanup.callback(gpu.call, "cuMemRelease", handle)
    address = gpu.call("cuMemAddressReserve", size, 0, 0, 0)
    lane.cleanup.callback(gpu.call, "cuMemAddressFree", address, size)
    gpu.call("cuMemMap", address, size, 0, handle, 0)
    lane.cleanup.callback(gpu.call, "cuMemUnmap", address, size)
    access = _on_this_gpu(gpu.cu.CUmemAccessDesc())
    access.flags = gpu.cu.CUmemAccess_flags.CU_MEM_ACCESS_FLAGS_PROT_READWRITE
    gpu.call("cuMemSetAccess", address, size, [access], 1)
    return int(address)
