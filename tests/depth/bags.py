"""Small rosbag2 recordings, written by rosbags."""

import cv2
import numpy as np
from rosbags.rosbag2 import CompressionFormat, CompressionMode, StoragePlugin, Writer
from rosbags.typesys import Stores, get_typestore

STORE = get_typestore(Stores.LATEST)
STORAGES = {"mcap": StoragePlugin.MCAP, "db3": StoragePlugin.SQLITE3}
SECOND = 10**9


def _make(name, **fields):
    return STORE.types[name.replace("/", "/msg/")](**fields)


def _header(stamp, frame_id):
    time = _make("builtin_interfaces/Time", sec=stamp // SECOND, nanosec=stamp % SECOND)
    return _make("std_msgs/Header", stamp=time, frame_id=frame_id)


def image(pixels, stamp=0, encoding="bgr8", frame_id="camera"):
    """`pixels` may be a number: a tiny picture of that level."""
    if isinstance(pixels, int):
        pixels = np.full((4, 6, 3), pixels, np.uint8)
    return _make(
        "sensor_msgs/Image",
        header=_header(stamp, frame_id),
        height=pixels.shape[0],
        width=pixels.shape[1],
        encoding=encoding,
        is_bigendian=0,
        step=pixels[0].nbytes,
        data=np.frombuffer(pixels.tobytes(), np.uint8),
    )


def compressed(level, stamp=0, format="png"):
    data = cv2.imencode(".png", np.full((4, 6, 3), level, np.uint8))[1].ravel()
    return _make("sensor_msgs/CompressedImage", header=_header(stamp, "camera"), format=format, data=data)


def info(focal, stamp=0, size=(4, 6), frame_id="camera", rectified_focal=None):
    height, width = size

    def matrix(length):
        return np.array([[length, 0, (width - 1) / 2], [0, length, (height - 1) / 2], [0, 0, 1]])

    return _make(
        "sensor_msgs/CameraInfo",
        header=_header(stamp, frame_id),
        height=height,
        width=width,
        distortion_model="plumb_bob",
        d=np.zeros(5),
        k=matrix(focal).ravel(),
        r=np.eye(3).ravel(),
        p=(matrix(rectified_focal or focal) @ np.eye(3, 4)).ravel(),
        binning_x=0,
        binning_y=0,
        roi=_make(
            "sensor_msgs/RegionOfInterest", x_offset=0, y_offset=0, height=0, width=0, do_rectify=False
        ),
    )


def write_bag(path, records, storage="mcap", compression=None):
    """`records` are (topic, time of recording in seconds, message); bytes stand for a damaged message."""
    writer = Writer(path, version=8, storage_plugin=STORAGES[storage])
    if compression:
        writer.set_compression(CompressionMode[compression], CompressionFormat.ZSTD)
    connections = {}
    with writer:
        for topic, seconds, message in sorted(records, key=lambda record: record[1]):
            if not isinstance(message, bytes):
                if topic not in connections:
                    connections[topic] = writer.add_connection(topic, message.__msgtype__, typestore=STORE)
                message = STORE.serialize_cdr(message, message.__msgtype__)
            writer.write(connections[topic], round((1000 + seconds) * SECOND), message)
    return path
