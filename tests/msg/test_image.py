import numpy as np
import pytest

import rosbuf
from rosbuf.msg import Header, Image, image_from
from tests.support import pattern


def pixels_of(image):
    with rosbuf.from_input_buffer(image.data, None) as source:
        return source.image(image, copy=True)


@pytest.mark.parametrize(
    ("encoding", "shape", "dtype", "height", "step"),
    [
        ("rgb8", (4, 6, 3), "u1", 4, 18),
        ("mono8", (4, 6, 1), "u1", 4, 6),
        ("mono16", (4, 6), ">u2", 4, 12),
        ("32FC1", (4, 6), "f4", 4, 24),
        ("yuyv", (4, 6, 2), "u1", 4, 12),
        ("nv12", (6, 6), "u1", 4, 6),
        ("nv12", (8, 6), "u1", 5, 6),
    ],
)
def test_a_handle_gives_back_the_array_that_an_image_was_made_from(
    every, encoding, shape, dtype, height, step
):
    array = np.asfortranarray(pattern(1, np.prod(shape)).reshape(shape).astype(dtype))
    image = image_from(array, encoding, header=Header(frame_id="camera"))
    assert (image.height, image.width, image.step, image.encoding) == (height, 6, step, encoding)
    assert (image.header.frame_id, image.data.backend_type) == ("camera", every.backend)
    assert np.array_equal(pixels_of(image), array.squeeze())


def test_a_tensor_with_its_channels_moved_last_makes_an_image():
    planes = pytest.importorskip("torch").arange(24.0).reshape(3, 2, 4)
    assert np.array_equal(pixels_of(image_from(planes.permute(1, 2, 0), "32FC3")), planes.permute(1, 2, 0))


@pytest.mark.parametrize(
    ("array", "encoding", "cause"),
    [
        (np.zeros((4, 6)), "32FC1", "float64 .* whose pixels are 1 x float32"),
        (np.zeros((3, 4, 6), np.uint8), "rgb8", "channels last"),
        (np.zeros((1, 4, 6, 3), np.uint8), "rgb8", r"not shape \(1, 4, 6, 3\)"),
        (b"abc", "mono8", "not a bytes"),
        (np.zeros((4, 6), np.uint8), "grey", "encoding 'grey' is unknown"),
        (np.zeros((0, 6), np.uint8), "mono8", "has no pixels"),
        (np.zeros((4, 6), np.uint8), "nv12", "no nv12 image has 4 rows"),
    ],
)
def test_an_array_that_is_not_of_its_encoding_is_refused(array, encoding, cause):
    with pytest.raises(rosbuf.BufferUsageError, match=cause):
        image_from(array, encoding)


def test_a_tensor_view_of_an_image_skips_row_padding_and_shares_memory(every):
    torch = pytest.importorskip("torch")
    image = Image(height=2, width=2, step=12, encoding="32FC1", data=rosbuf.allocate_buffer(21))
    with rosbuf.from_output_buffer(image.data, rosbuf.create_stream()) as target:
        target.tensor(image).copy_(torch.tensor([[1.0, 2.0], [3.0, 4.0]]))
    assert pixels_of(image).tolist() == [[1, 2], [3, 4]]


@pytest.mark.parametrize(
    ("fields", "dtype", "cause"),
    [
        ({"is_bigendian": 1}, "uint8", ">u2"),
        ({"step": 5}, "uint8", "5 bytes apart"),
        ({}, "int16", "holds uint16"),
    ],
)
def test_a_tensor_view_that_would_misread_the_image_is_refused(fields, dtype, cause):
    pytest.importorskip("torch")
    image = Image(**{"height": 2, "width": 2, "step": 4, "encoding": "mono16"} | fields)
    with (
        rosbuf.from_input_buffer(bytes(10), None) as source,
        pytest.raises(rosbuf.BufferUsageError, match=cause),
    ):
        source.tensor(image, dtype)
