import array
import copy

import numpy as np
import pytest

import rosbuf
from rosbuf import Buffer
from tests.support import pattern, written


def test_a_buffer_gives_back_what_was_written(every):
    buffer, expected = written(1), pattern(1, 1000)
    assert (len(buffer), buffer.backend_type, buffer.get_backend_type()) == (1000, *[every.backend] * 2)
    assert buffer.to_bytes() == expected.tobytes()
    assert buffer.to_array() == array.array("B", expected.tobytes())
    assert repr(buffer) == f"Buffer(size=1000, backend='{every.backend}')"


def test_to_numpy_is_a_private_copy(every):
    buffer = written(1)
    buffer.to_numpy()[...] = 0
    assert np.array_equal(buffer.to_numpy(), pattern(1, 1000))


def test_buffers_compare_by_content_across_backends(every):
    assert written(1) == Buffer(pattern(1, 1000)) == written(1)
    assert written(1) == pattern(1, 1000).tobytes()
    assert written(1) != written(2)
    assert written(1) != written(1, 999)


def test_a_deep_copy_stays_on_the_backend_and_outlives_the_original(every):
    original = written(1)
    duplicate = copy.deepcopy(original)
    del original
    written(2)
    assert duplicate.backend_type == every.backend
    assert duplicate == pattern(1, 1000).tobytes()


def test_a_cpu_buffer_works_like_an_array_of_bytes():
    buffer = Buffer([1, 2, 3])
    buffer[0] = 9
    buffer[1:] = b"\x07\x08"
    buffer.append(5)
    assert (list(buffer), buffer[-1], bytes(buffer), len(buffer)) == ([9, 7, 8, 5], 5, b"\t\x07\x08\x05", 4)
    assert np.frombuffer(buffer, np.uint8).tolist() == buffer.to_numpy().tolist() == [9, 7, 8, 5]


@pytest.mark.parametrize("use", [lambda b: b[0], list, bytes, np.asarray, lambda b: b.tobytes()])
def test_other_buffers_name_the_handle_to_take(shareable, use):
    with pytest.raises(rosbuf.BufferUsageError, match="from_input_buffer"):
        use(written(1))


@pytest.mark.parametrize("data", ["text", 5, [256], [0.5], None, np.array([object()])])
def test_what_is_not_bytes_is_refused(data):
    with pytest.raises(rosbuf.BufferUsageError, match="cannot make a Buffer"):
        Buffer(data)


@pytest.mark.parametrize("size", [-1, 1.5, "3"])
def test_a_senseless_size_is_refused(size):
    with pytest.raises(rosbuf.BufferUsageError, match="whole number"):
        rosbuf.allocate_buffer(size, "cpu")


def test_an_unknown_backend_is_refused_with_the_installed_ones(monkeypatch):
    monkeypatch.setenv("ROSBUF_BACKEND", "gpu")
    with pytest.raises(rosbuf.ConfigurationError, match=r"ROSBUF_BACKEND.*cpu, cuda, shm"):
        rosbuf.allocate_buffer(1)


def test_buffer_from_packs_any_strides_and_lets_the_caller_reuse_the_array(every):
    source = np.arange(120, dtype=np.float32).reshape(4, 5, 6)[::-1, 1:, ::2]
    expected = source.tobytes()
    buffer = rosbuf.buffer_from(source)
    source[...] = 0
    assert (buffer.backend_type, buffer.to_bytes()) == (every.backend, expected)
    assert rosbuf.buffer_from(b"abc") == b"abc"
    assert rosbuf.buffer_from(np.empty((0, 3))) == b""


def test_buffer_from_takes_a_host_tensor(every):
    torch = pytest.importorskip("torch")
    tensor = torch.arange(12.0, requires_grad=True).reshape(3, 4).T
    assert rosbuf.buffer_from(tensor) == tensor.detach().numpy().tobytes()
