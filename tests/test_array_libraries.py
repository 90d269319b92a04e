"""Plain CuPy and PyTorch code around handles does not race. Only a real GPU can show that.

Each scenario runs once unhindered, which loads its kernels, and then with one stream held by a latch.
"""

import contextlib
import time

import numpy as np
import pytest

import rosbuf
from rosbuf import allocate_buffer, from_input_buffer, from_output_buffer
from rosbuf.testing import Latch
from tests.support import collect, copied_on, until, written

SIZE = 2**20


class Cupy:
    def __init__(self):
        self.module = pytest.importorskip("cupy")

    def stream(self):
        return self.module.cuda.Stream(non_blocking=True)

    def using(self, stream):
        return stream

    def zeros(self):
        return self.module.zeros(SIZE, "uint8")

    def view(self, handle):
        return handle.array()

    def address(self, array):
        return array.data.ptr

    def values(self, array):
        return set(np.unique(array.get()).tolist())


class Torch:
    def __init__(self):
        self.module = pytest.importorskip("torch")

    def stream(self):
        return self.module.cuda.Stream()

    def using(self, stream):
        return self.module.cuda.stream(stream)

    def zeros(self):
        return self.module.zeros(SIZE, dtype=self.module.uint8, device="cuda")

    def view(self, handle):
        return handle.tensor()

    def address(self, array):
        return array.data_ptr()

    def values(self, array):
        return set(np.unique(array.cpu().numpy()).tolist())


@pytest.fixture(params=[Cupy, Torch])
def library(request, gpu):
    return request.param()


@contextlib.contextmanager
def held(stream):
    with Latch(stream):
        yield
        time.sleep(0.02)  # not what orders anything: it lets unordered work run ahead and be caught


ROUNDS = [(1, lambda stream: contextlib.nullcontext()), (2, held)]


def values(buffer):
    return set(np.unique(buffer.to_numpy()).tolist())


def test_views_are_the_buffers_own_memory(library):
    with from_output_buffer(allocate_buffer(SIZE), rosbuf.create_stream()) as handle:
        assert library.address(library.view(handle)) == handle.device_ptr
        assert library.address(library.module.from_dlpack(handle)) == handle.device_ptr


def test_code_inside_a_read_follows_a_slow_write(library):
    writing, reading, outside = rosbuf.create_stream(), rosbuf.create_stream(), library.stream()
    for value, hinder in ROUNDS:
        first, second = written(0, SIZE), allocate_buffer(SIZE)
        del first
        first = allocate_buffer(SIZE)
        with hinder(writing):
            with library.using(outside), writing, from_output_buffer(first, writing) as target:
                library.view(target).__imul__(0).__iadd__(value)
            with from_input_buffer(first, reading) as source, from_output_buffer(second, reading) as target:
                library.view(target)[...] = library.view(source)
        assert values(second) == {value}


def test_code_inside_follows_the_stream_that_was_current(library):
    outer, stream, made = library.stream(), rosbuf.create_stream(), library.zeros()
    library.values(made)
    for value, hinder in ROUNDS:
        buffer = allocate_buffer(SIZE)
        with hinder(outer), library.using(outer):
            made += 1
            with from_output_buffer(buffer, stream) as target:
                library.view(target)[...] = made
        assert values(buffer) == {value}


def test_code_after_the_block_follows_the_code_inside(library):
    outer, stream = library.stream(), rosbuf.create_stream()
    inside, after = library.zeros(), library.zeros()
    library.values(after)
    for value, hinder in ROUNDS:
        buffer = rosbuf.buffer_from(np.full(SIZE, value, np.uint8))
        with library.using(outer):
            with hinder(stream):
                with from_input_buffer(buffer, stream) as source:
                    inside[...] = library.view(source)
                after[...] = inside
            assert library.values(after) == {value}


def test_closing_joins_a_stream_given_to_dlpack(library):
    guest, stream, made = library.stream(), rosbuf.create_stream(), library.zeros()
    library.values(made)
    for value, hinder in ROUNDS:
        buffer = allocate_buffer(SIZE)
        handle = from_output_buffer(buffer, stream)
        with hinder(guest), library.using(guest):
            made += 1
            library.module.from_dlpack(handle)[...] = made
            handle.close()
            assert hinder is not held or not stream.device.driver.stream_idle(stream.handle)
        assert values(buffer) == {value}


def test_buffer_from_follows_the_producer_and_precedes_its_reuse(library):
    producing, made = library.stream(), library.zeros()
    library.values(made)
    for stream in (None, rosbuf.create_stream()):
        for value, hinder in ROUNDS:
            with hinder(producing), library.using(producing):
                made += value
                buffer = rosbuf.buffer_from(made.reshape(1024, -1)[:, ::2], stream)
                made -= value
            assert (len(buffer), values(buffer)) == (SIZE // 2, {value})


def test_work_queued_through_a_late_view_still_holds_the_block(library):
    outer, stream, result = library.stream(), rosbuf.create_stream(), library.zeros()
    library.values(result)
    for value, hinder in ROUNDS:
        with library.using(outer):
            with from_input_buffer(rosbuf.buffer_from(np.full(SIZE, value, np.uint8)), stream) as source:
                view = library.view(source)
            with hinder(outer):
                result[...] = view
                del view
                for seed in range(4):
                    written(seed, SIZE)
            assert library.values(result) == {value}


def test_a_stream_of_either_library_serves_the_other(gpu):
    for owner, user in [(Cupy(), Torch()), (Torch(), Cupy())]:
        stream = owner.stream()
        for value, hinder in ROUNDS:
            buffer = allocate_buffer(SIZE)
            with hinder(stream), from_output_buffer(buffer, stream) as target:
                user.view(target).__imul__(0).__iadd__(value)
            assert values(buffer) == {value}


def test_background_chores_do_not_spoil_a_graph_capture(gpu, nodes, spawn):
    torch, node, stream = Torch().module, nodes(), rosbuf.create_stream()
    _, messages = collect(node, complete_only=True)
    camera = spawn(gpu)
    camera.advertise()
    camera.publish([1])
    until(lambda: messages, node)
    copied_on(stream, messages[0].data).wait()
    counter, graph = torch.zeros(1, device="cuda").add_(1), torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        counter += 1
        messages.clear()  # its release polls an event in the background
        until(lambda: camera.busy_blocks() == 0)
    graph.replay()
    assert counter.item() == 2
