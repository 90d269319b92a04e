"""The same messages, built from either rclpy's classes or rosbuf's. It imports neither."""

import array
import hashlib

import numpy as np


def build(types, kind, seed, width, height):
    """`types` has the classes of sensor_msgs."""
    message = getattr(types, kind)(width=width, height=height)
    message.header.stamp.sec, message.header.frame_id = seed, "caméra"
    if kind == "CameraInfo":
        message.distortion_model, message.d = "plumb_bob", [0.1, -0.2, float(seed)]
        message.k = [float(width), 0.0, width / 2, 0.0, float(width), height / 2, 0.0, 0.0, 1.0]
        message.roi.do_rectify = True
        return message
    if kind == "Image":
        message.encoding, message.step = "rgb8", 3 * width
        size = message.step * height
    else:
        message.fields = [
            types.PointField(name=name, offset=4 * index, datatype=7, count=1)
            for index, name in enumerate("xyz")
        ]
        message.point_step, message.row_step, message.is_dense = 12, 12 * width, True
        size = message.row_step * height
    message.data = array.array("B", np.random.default_rng(seed).bytes(size))
    return message


def summary(value, name=""):
    """Every field in a form that JSON carries, with a digest for `data`."""
    in_rclpy = hasattr(value, "get_fields_and_field_types")
    if in_rclpy or hasattr(value, "_fields"):
        names = value.get_fields_and_field_types() if in_rclpy else value._fields
        return {field: summary(getattr(value, field), field) for field in names}
    if isinstance(value, str | int | float):
        return value
    if name == "data":
        return hashlib.sha1(value.to_bytes() if hasattr(value, "to_bytes") else value).hexdigest()
    return value.tolist() if hasattr(value, "tolist") else [summary(item) for item in value]
