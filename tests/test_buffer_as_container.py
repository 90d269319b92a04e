import array
import copy
import threading

import pytest

import rosbuf
from rosbuf import Buffer
from rosbuf.buffer import storage_of
from rosbuf.msg import Image
from tests.support import collect, until, written


def test_a_new_buffer_is_an_empty_cpu_array():
    for buffer in (Buffer(), Image().data):
        assert (len(buffer), buffer.backend_type) == (0, "cpu")
        buffer.extend([1, 2])
        assert (buffer.pop(), buffer[0], len(buffer)) == (2, 1, 1)


@pytest.mark.parametrize(
    ("method", "arguments"),
    [
        ("__getitem__", [0]),
        ("__setitem__", [0, 1]),
        ("__delitem__", [0]),
        ("__iter__", []),
        ("append", [1]),
        ("insert", [0, 1]),
        ("pop", []),
        ("clear", []),
        ("buffer_info", []),
        ("tolist", []),
    ],
)
def test_off_the_cpu_every_element_access_and_modifier_raises(shareable, method, arguments):
    with pytest.raises(RuntimeError, match="take a handle"):
        getattr(written(1), method)(*arguments)


def test_assigning_a_buffer_stores_that_object(every):
    buffer = rosbuf.allocate_buffer(4)
    assert Image(data=buffer).data is buffer


def test_cpu_data_arrives_as_an_array_of_bytes(nodes):
    node = nodes()
    _, messages = collect(node)
    node.create_publisher(Image, "frames", 1).publish(Image(data=b"abc"))
    data = until(lambda: messages, node)[0].data
    assert isinstance(data, array.array)
    assert (data.typecode, data.tobytes(), data.backend_type) == ("B", b"abc", "cpu")


@pytest.mark.parametrize("use", [Buffer.to_bytes, copy.deepcopy, lambda b: rosbuf.from_input_buffer(b, None)])
def test_reading_or_copying_under_an_open_writer_raises_and_leaves_it_open(every, use):
    buffer = rosbuf.allocate_buffer(4)
    with rosbuf.from_output_buffer(buffer, rosbuf.create_stream()) as writer:
        with pytest.raises(RuntimeError, match="still being written"):
            use(buffer)
        assert not writer.closed


def test_two_threads_that_close_one_writer_finish_it_once():
    storage, finishes = storage_of(rosbuf.allocate_buffer(4, "shm")), []
    rival = threading.Thread(target=storage.end_write)

    def finish(storage, failed):
        finishes.append(failed)
        if len(finishes) == 1:
            rival.start()
            rival.join(0.1)  # lets it in, if nothing keeps it out
        return storage.close_host_write(failed)

    storage.begin_write(finish)
    storage.end_write()
    rival.join()
    assert finishes == [False]
