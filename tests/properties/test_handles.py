"""Handles on several streams, with Hypothesis choosing the calls and when each stream gets to run.

Every read sees exactly its Buffer's write, and no block is reused under unfinished work.
"""

import contextlib
import copy
import threading
from dataclasses import dataclass

import numpy as np
import pytest
from hypothesis import strategies as st
from hypothesis.stateful import initialize, invariant, rule

import rosbuf
from rosbuf.backends import memfd, registry
from rosbuf.backends.cuda.fence import DONE, TABLE_BYTES, Table
from rosbuf.backends.cuda.streams import Event
from rosbuf.buffer import storage_of
from rosbuf.testing import SimulatedDriver, simulate_cuda
from tests.properties.machine import CHOICE, Machine, choose, rarely, run, times_the_profile
from tests.support import PATIENCE_SEC, queue_copy

SIZE = 256
SLOTS = 512
STREAMS = 3
CONTENTS = np.random.default_rng(0).integers(0, 256, (SLOTS, SIZE), np.uint8)
DRAFT = 0  # the content that a writer leaves while its handle is still open

STREAM = st.integers(0, STREAMS - 1)
STREAM_OR_HOST = st.sampled_from([*range(STREAMS), *range(STREAMS), None])
BACKEND = st.sampled_from(["cuda"] * 5 + ["shm", "cpu"])
ENDING = st.sampled_from(["close", "close", "close, keeping a view", "leave open"])


class Bench:
    """Streams, and device memory outside the pool: `CONTENTS`, followed by as many slots for results.

    Only copies are queued, because loading a kernel on a GPU would wait for the streams held back.
    """

    def __init__(self):
        self.backend = registry.current.cuda()
        self.driver = self.backend.driver
        self.streams = [rosbuf.create_stream() for _ in range(STREAMS)]
        self._memory = self.driver.allocate(self.driver.granularity)
        self.backend.streams.transfer(self._memory.address, CONTENTS.ctypes.data, CONTENTS.nbytes)
        for stream in self.streams:
            self.driver.copy(self.result_address(0), self.content_address(DRAFT), SIZE, stream.handle)
            stream.synchronize()

    def content_address(self, content):
        return self._memory.address + content * SIZE

    def result_address(self, slot):
        return self.content_address(SLOTS + slot)

    def results(self):
        results = np.empty_like(CONTENTS)
        self.backend.streams.transfer(results.ctypes.data, self.result_address(0), results.nbytes)
        return results

    def finish_all(self):
        for stream in reversed(self.streams):
            self.finish(stream)
        self.before_host_wait()
        for stream in (*self.streams, *self.backend.streams._copy_streams):
            stream.synchronize()

    def close(self):
        self.driver.free(self._memory)


class SteppedBench(Bench):
    """The simulated driver, which runs nothing until it is told to or the host waits."""

    def hold_back(self, stream):
        pass

    def advance(self, stream):
        self.driver.step(stream.handle)

    def finish(self, stream):
        stream.synchronize()

    def before_host_wait(self):
        pass

    def session(self):
        return contextlib.nullcontext()


class LatchedBench(Bench):
    """A driver that runs by itself, with a latch ahead of each piece of work.

    The latches are counts in one pinned table. Separate `Latch`es would each be unpinned while
    later ones are shut, and unpinning waits for every stream.
    """

    def __init__(self):
        super().__init__()
        self._table = Table(self.driver, memfd.create("latches", TABLE_BYTES))
        self._latches = [0] * STREAMS

    def hold_back(self, stream):
        row = self.streams.index(stream)
        self._latches[row] += 1
        self.driver.wait_word(self._table.done_address(row), self._latches[row], stream.handle)

    def advance(self, stream):
        row = self.streams.index(stream)
        self._open(row, min(self._table.words[4 * row + DONE] + 1, self._latches[row]))

    def finish(self, stream):
        row = self.streams.index(stream)
        self._open(row, self._latches[row])
        # It may rightly wait for another stream, so it only gets a chance to run ahead wrongly.
        any(self.driver.stream_idle(stream.handle) for _ in range(200))

    def before_host_wait(self):
        for row, count in enumerate(self._latches):
            self._open(row, count)

    @contextlib.contextmanager
    def session(self):
        stuck = []

        def give_up():
            stuck.append(True)
            for row, count in enumerate(self._latches):
                self._open(row, count + SLOTS)

        timer = threading.Timer(PATIENCE_SEC, give_up)
        timer.start()
        try:
            yield
        finally:
            timer.cancel()
        assert not stuck, "a call waited for a stream that was held back"

    def _open(self, row, count):
        self._table.words[4 * row + DONE] = count


@dataclass(eq=False)
class Written:
    buffer: rosbuf.Buffer
    content: int


@dataclass(eq=False)
class Access:
    """An open handle, or a view that has outlived one. `stream` is None on the host."""

    way_in: object
    stream: object
    content: int
    writes_to: rosbuf.Buffer | None = None


def address_of(way_in):
    if hasattr(way_in, "device_ptr"):
        return way_in.device_ptr
    return way_in.ctypes.data if isinstance(way_in, np.ndarray) else way_in.data.ptr


class Handles(Machine):
    MUST_REACH = (
        "a block was reused",
        "a Buffer was dropped under unfinished work",
        "a read was queued before the write had run",
        "a Buffer was copied before its write had run",
        "a view was used after its handle and its Buffer",
        "a handle was dropped unclosed",
        "host data was promoted",
    )

    def __init__(self, bench):
        super().__init__()
        self.bench = bench
        self.cleanup.enter_context(bench.session())
        self.cleanup.callback(bench.finish_all)
        self.busy_before = bench.backend.pool.busy_blocks
        self.buffers = []
        self.handles = []
        self.views = []
        self.contents_used = DRAFT
        self.expected = []  # the content that each result slot must end up with
        self.work = {}  # by block address, an event after each copy that touches it

    def unfinished(self, address):
        return any(not each.done() for each in self.work.get(address, ()))

    def in_flight(self, buffer):
        return buffer.backend_type == "cuda" and self.unfinished(storage_of(buffer).block.address)

    def fresh(self, buffer):
        if buffer.backend_type == "cuda":
            address = storage_of(buffer).block.address
            assert not self.unfinished(address), "a block was reused under unfinished work"
            self.reach("a block was reused", address in self.work)
        return buffer

    def note_work(self, stream, *ways_in):
        for way_in in ways_in:
            self.work.setdefault(address_of(way_in), []).append(Event(stream))

    def stream_for(self, index, backend="cuda"):
        self.reach("host data was promoted", index is not None and backend != "cuda")
        if index is None or backend != "cuda":
            self.bench.before_host_wait()
        return None if index is None else self.bench.streams[index]

    def put(self, access, content):
        if access.stream is None:
            access.way_in.array()[...] = CONTENTS[content]
            return
        self.bench.hold_back(access.stream)
        source = self.bench.content_address(content)
        self.bench.driver.copy(address_of(access.way_in), source, SIZE, access.stream.handle)
        self.note_work(access.stream, access.way_in)

    def get(self, access):
        if access.stream is None:
            view = access.way_in if isinstance(access.way_in, np.ndarray) else access.way_in.array()
            assert np.array_equal(view, CONTENTS[access.content])
            return
        self.bench.hold_back(access.stream)
        target = self.bench.result_address(len(self.expected))
        self.bench.driver.copy(target, address_of(access.way_in), SIZE, access.stream.handle)
        self.note_work(access.stream, access.way_in)
        self.expected.append(access.content)

    def end(self, access, ending):
        if ending == "leave open":
            self.handles.append(access)
            return
        if ending == "close, keeping a view":
            if isinstance(self.bench.driver, SimulatedDriver):
                self.bench.before_host_wait()  # its views are NumPy's, for which the stream must catch up
            self.views.append(Access(access.way_in.array(), access.stream, access.content))
        if access.writes_to is not None:
            self.put(access, access.content)
            if access.stream is None or access.writes_to.backend_type != "cuda":
                self.bench.before_host_wait()  # closing copies it across
            self.buffers.append(Written(access.writes_to, access.content))
        access.way_in.close()

    @initialize(first=STREAM, second=STREAM)
    def start_with_work_in_flight(self, first, second):
        self.write("cuda", first, "close")
        self.write("cuda", second, "close")

    @rule(backend=BACKEND, on=STREAM_OR_HOST, ending=ENDING)
    def write(self, backend, on, ending):
        buffer, stream = self.fresh(rosbuf.allocate_buffer(SIZE, backend)), self.stream_for(on, backend)
        self.contents_used += 1
        access = Access(rosbuf.from_output_buffer(buffer, stream), stream, self.contents_used, buffer)
        self.put(access, DRAFT)
        self.end(access, ending)

    @rule(which=CHOICE, on=STREAM_OR_HOST, ending=ENDING, then_drop=st.booleans())
    def read(self, which, on, ending, then_drop):
        if not self.buffers:
            self.write("cuda", which % STREAMS, "close")
        source = choose(self.buffers, which)
        stream = self.stream_for(on, source.buffer.backend_type)
        self.reach("a read was queued before the write had run", stream and self.in_flight(source.buffer))
        access = Access(rosbuf.from_input_buffer(source.buffer, stream), stream, source.content)
        self.get(access)
        self.end(access, ending)
        if then_drop:
            self.drop_buffer(which)

    @rule(which=CHOICE, on=STREAM, then_drop=st.booleans())
    def compute(self, which, on, then_drop):
        if source := choose(self.buffers, which):
            stream = self.stream_for(on, source.buffer.backend_type)
            result = self.fresh(rosbuf.allocate_buffer(SIZE, "cuda"))
            with (
                rosbuf.from_input_buffer(source.buffer, stream) as reader,
                rosbuf.from_output_buffer(result, stream) as writer,
            ):
                self.bench.hold_back(stream)
                queue_copy(writer, reader, SIZE, stream)
                self.note_work(stream, writer, reader)
            if then_drop:
                self.drop_buffer(which)
            self.buffers.append(Written(result, source.content))

    @rule(which=CHOICE, then_drop=st.booleans())
    def copy_buffer(self, which, then_drop):
        if source := choose(self.buffers, which):
            self.reach("a Buffer was copied before its write had run", self.in_flight(source.buffer))
            duplicate = self.fresh(copy.deepcopy(source.buffer))
            assert duplicate.backend_type == source.buffer.backend_type
            if then_drop:
                self.drop_buffer(which)
            self.buffers.append(Written(duplicate, source.content))

    @rule(which=CHOICE, ending=ENDING, abandon=rarely())
    def use_open_handle(self, which, ending, abandon):
        if access := choose(self.handles, which):
            self.handles.remove(access)
            if access.writes_to is None:
                self.get(access)
            else:
                self.put(access, DRAFT)
            self.reach("a handle was dropped unclosed", abandon)
            if not abandon:
                self.end(access, ending)

    @rule(which=CHOICE, then_drop=st.booleans())
    def use_view(self, which, then_drop):
        if view := choose(self.views, which):
            alone = all(each.content != view.content for each in self.buffers)
            self.reach("a view was used after its handle and its Buffer", alone and view.stream)
            self.get(view)
            if then_drop:
                self.views.remove(view)

    @rule(which=CHOICE)
    def drop_buffer(self, which):
        if written := choose(self.buffers, which):
            self.reach("a Buffer was dropped under unfinished work", self.in_flight(written.buffer))
            self.buffers.remove(written)

    @rule(which=CHOICE, on=STREAM_OR_HOST)
    def break_the_rules(self, which, on):
        stream = None if on is None else self.bench.streams[on]
        # A copy on the CPU is an ordinary array, which may be written again.
        if written := choose([each for each in self.buffers if each.buffer.backend_type != "cpu"], which):
            with pytest.raises(rosbuf.BufferUsageError, match="written once"):
                rosbuf.from_output_buffer(written.buffer, stream)
        if writer := choose([each for each in self.handles if each.writes_to is not None], which):
            with pytest.raises(rosbuf.BufferUsageError, match="one writer"):
                rosbuf.from_output_buffer(writer.writes_to, stream)
            with pytest.raises(rosbuf.BufferUsageError, match="still being written"):
                rosbuf.from_input_buffer(writer.writes_to, stream)

    @rule(on=STREAM, to_the_end=st.booleans())
    def run_stream(self, on, to_the_end):
        (self.bench.finish if to_the_end else self.bench.advance)(self.bench.streams[on])

    @invariant()
    def host_views_never_change(self):
        for view in self.views:
            if view.stream is None:
                self.get(view)

    def check_the_end(self):
        self.bench.finish_all()
        reads_are_right = np.array_equal(self.bench.results()[: len(self.expected)], CONTENTS[self.expected])
        assert reads_are_right, "a read did not see its Buffer's write"
        assert all(each.buffer == CONTENTS[each.content].tobytes() for each in self.buffers), "a wrong Buffer"
        self.buffers = self.handles = self.views = []
        pool = self.bench.backend.pool
        pool.reclaim()  # asks the streams of views and unclosed handles how far they have come
        self.bench.finish_all()
        assert pool.busy_blocks <= self.busy_before


@pytest.mark.timeout(600)
def test_reads_see_their_write_under_any_schedule():
    with simulate_cuda(SimulatedDriver(automatic=False)), contextlib.closing(SteppedBench()) as bench:
        run(Handles, bench, budget=times_the_profile(4, most=600))


@pytest.mark.timeout(600)
def test_reads_see_their_write_behind_latches(cuda):
    with contextlib.closing(LatchedBench()) as bench:
        run(Handles, bench, budget=times_the_profile(2, most=400))
