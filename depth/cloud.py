"""The point cloud, in the C++ node's layout: organised, in the optical frame, on the network's grid."""

import rosbuf
from depth.estimator import Frame
from depth.geometry import Intrinsics
from depth.processing.base import COLOURED_POINT_WORDS, PLAIN_POINT_WORDS
from rosbuf.msg import PointCloud2, PointField

_FIELDS = [
    PointField(name=name, offset=offset, datatype=PointField.FLOAT32, count=1)
    for name, offset in (("x", 0), ("y", 4), ("z", 8), ("rgb", 16))
]


def build_cloud(frame: Frame, stride: int, coloured: bool) -> PointCloud2:
    """A point for every `stride`-th row and column. On the GPU this only queues work."""
    height, width = frame.estimate.metres.shape
    rows, columns = -(-height // stride), -(-width // stride)
    words = COLOURED_POINT_WORDS if coloured else PLAIN_POINT_WORDS
    cloud = PointCloud2(
        header=frame.depth.header,
        height=rows,
        width=columns,
        fields=_FIELDS if coloured else _FIELDS[:3],
        point_step=4 * words,
        row_step=4 * words * columns,
        data=rosbuf.allocate_buffer(4 * words * columns * rows),
    )
    # Scaled with no half-pixel shift, as in the official code and the C++ node.
    across, down = width / frame.depth.width, height / frame.depth.height
    fx, fy, cx, cy = frame.intrinsics
    pinhole = Intrinsics(fx * across, fy * down, cx * across, cy * down)
    with rosbuf.from_output_buffer(cloud.data, frame.device.stream) as target:
        points = target.array((rows, columns, words), "float32")
        frame.device.processor.unproject(frame.estimate, pinhole, stride, frame.pixels, frame.order, points)
    return cloud
