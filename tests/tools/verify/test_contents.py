import numpy as np
import pytest

import rosbuf
from rosbuf.msg import ExperimentalTensor, Header, Image, Point32, PointCloud2, PointField, Polygon
from rosbuf.tools.verify import frames
from rosbuf.tools.verify.contents import compare, contents_of


def difference(first, second, tolerance=0.001):
    return compare(contents_of(first), contents_of(second), tolerance)[0]


def depth(*values, padding=0.0, **fields):
    data = np.array([*values, padding], np.float32)
    return Image(height=1, width=len(values), step=data.nbytes, encoding="32FC1", data=data, **fields)


def test_pixels_are_compared_as_numbers_without_their_padding():
    assert difference(depth(1, np.nan, np.inf), depth(1.0005, np.nan, np.inf, padding=9)) is None
    assert difference(depth(1, 2, 3), depth(1, 2.5, 3.25)) == (
        "data[0, 1] is 2.5, not 2 (2 of 3 values differ by over 0.001)"
    )
    assert compare(contents_of(depth(1, 2)), contents_of(depth(1, 2.5)), 0.5) == (None, 0.5)


@pytest.mark.parametrize("values", [(np.nan, 1), (1, np.nan), (np.inf, -np.inf), (np.inf, np.nan)])
def test_no_tolerance_covers_a_value_that_is_not_finite_on_one_side(values):
    assert difference(*map(depth, values), tolerance=1e30).startswith("data[0, 0] is ")


def test_bytes_do_not_wrap_around():
    dark, bright = (Image(height=1, width=1, step=1, encoding="mono8", data=[value]) for value in (0, 255))
    assert difference(dark, bright, 254) is not None
    assert difference(bright, dark, 254) is not None


def test_headers_and_sizes_must_be_equal_whatever_the_tolerance():
    assert difference(depth(1), depth(1, header=Header(frame_id="a")), 9) == "header.frame_id is 'a', not ''"
    later = depth(1)
    later.header.stamp.nanosec = 1
    assert difference(depth(1), later, 9) == "header.stamp.nanosec is 1, not 0"
    assert difference(depth(1), depth(1, 2), 9) == "width is 2, not 1"


def cloud(x, colour, padding):
    point = np.float32(x).tobytes() + bytes([padding] * 4) + bytes([*colour, padding])
    fields = [
        PointField(name="x", datatype=7, count=1),
        PointField(name="rgb", offset=8, datatype=7, count=1),
    ]
    return PointCloud2(height=1, width=1, point_step=12, row_step=12, fields=fields, data=point)


def test_a_cloud_is_compared_by_field_and_its_colours_by_channel():
    assert difference(cloud(1, (1, 2, 3), 0), cloud(1.0005, (1, 2, 3), 9)) is None
    assert difference(cloud(1, (1, 2, 3), 0), cloud(2, (1, 2, 3), 0)).startswith(
        "data.x[0, 0, 0] is 2, not 1"
    )
    assert difference(cloud(1, (1, 2, 3), 0), cloud(1, (1, 9, 3), 0)).startswith("data.rgb[0, 0, 1] is 9")


def test_tensors_and_nested_messages_are_compared_by_value(monkeypatch):
    monkeypatch.setenv("ROSBUF_BACKEND", "shm")
    near, far, reference = (ExperimentalTensor.from_dlpack(np.array([x], np.float32)) for x in (1.0005, 2, 1))
    assert difference(reference, near) is None
    assert difference(reference, far).startswith("data[0] is 2, not 1")
    one, other, none = Polygon(points=[Point32(y=1)]), Polygon(points=[Point32(y=2)]), Polygon()
    assert difference(one, other) == "points[0].y is 2, not 1"
    assert difference(one, none) == "points length is 0, not 1"


def test_a_payload_that_its_fields_do_not_describe_is_compared_as_bytes():
    first, second = (Image(height=9, width=9, encoding="h264", data=data) for data in (b"ab", b"ac"))
    assert difference(first, first) is None
    assert difference(first, second).startswith("data[1] is 99, not 98")


@pytest.mark.parametrize("encoding", ["rgb8", "mono16", "32FC1", "nv12", "yuyv", "bayer_rggb8", "8SC3"])
def test_generated_images_are_well_formed_repeatable_and_differ_by_seed(encoding):
    message, pixels = frames.image(1, 5, (6, 4), encoding)
    with rosbuf.from_input_buffer(pixels, None) as handle:
        assert np.array_equal(handle.image(message), pixels)
    assert np.array_equal(frames.image(1, 5, (6, 4), encoding)[1], pixels)
    assert not np.array_equal(frames.image(2, 5, (6, 4), encoding)[1], pixels)
