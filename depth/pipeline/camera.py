"""The first process: publishes a file's frames as a camera driver would."""

from itertools import islice
from pathlib import Path

import numpy as np

import rosbuf
from depth.errors import DepthError
from depth.node import CAMERA_INFO_TOPIC, IMAGE_TOPIC
from depth.pipeline.context import WorkerContext
from depth.sources import open_source
from rosbuf.msg import CameraInfo, Header, Image


def run_camera(context: WorkerContext) -> None:
    settings = context.settings
    source = open_source(Path(settings.input))
    stream = rosbuf.create_stream()
    with rosbuf.Node("camera", **context.node_options) as node:
        images = node.create_publisher(Image, context.topic(IMAGE_TOPIC), 1)
        infos = node.create_publisher(CameraInfo, context.topic(CAMERA_INFO_TOPIC), 1)
        images.wait_for_subscribers(2, None)  # the depth node, and the sink for its previews
        infos.wait_for_subscribers(1, None)
        context.channel.send("ready")

        failure = None
        try:
            # Each frame is decoded while the one before it is in the network.
            for pixels in islice(source.frames(), settings.frames):
                context.orders.get()
                height, width, _ = pixels.shape
                data = rosbuf.buffer_from(pixels, stream)
                header = Header(stamp=node.get_clock().now().to_msg(), frame_id="camera")
                infos.publish(pinhole_camera_info(header, height, width, settings.focal_for(width)))
                images.publish(
                    Image(
                        header=header, height=height, width=width, encoding="bgr8", step=3 * width, data=data
                    )
                )
        except DepthError as error:
            failure = str(error)  # told in its turn, so that the frames before it are still written
        context.orders.get()
        context.channel.send("end", failure=failure)
        node.spin()


def pinhole_camera_info(header: Header, height: int, width: int, focal: float) -> CameraInfo:
    k = np.array([[focal, 0, (width - 1) / 2], [0, focal, (height - 1) / 2], [0, 0, 1]])
    return CameraInfo(
        header=header,
        height=height,
        width=width,
        distortion_model="plumb_bob",
        d=np.zeros(5),
        k=k.ravel(),
        r=np.eye(3).ravel(),
        p=(k @ np.eye(3, 4)).ravel(),
    )
