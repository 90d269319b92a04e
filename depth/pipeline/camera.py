"""The first process: publishes a file's frames as a camera driver would."""

from itertools import islice
from pathlib import Path

import numpy as np

import rosbuf
from depth.cameras import focal_range, load_camera_info
from depth.errors import DepthError
from depth.node import CAMERA_INFO_TOPIC, IMAGE_TOPIC
from depth.pipeline.context import WorkerContext
from depth.pipeline.label import Label
from depth.pipeline.settings import RunSettings
from depth.sources import open_source
from depth.sources.base import BagChoice, Source, Unreadable
from rosbuf.msg import CameraInfo, Header, Image


def open_input(settings: RunSettings, scratch: Path) -> Source:
    choice = BagChoice(settings.image_topic, settings.camera_info_topic, not settings.gives_calibration)
    return open_source(Path(settings.input), scratch, choice)


def run_camera(context: WorkerContext) -> None:
    settings = context.settings
    source = open_input(settings, context.scratch)
    given = None if settings.camera_info is None else load_camera_info(settings.camera_info)
    stream = rosbuf.create_stream()
    with rosbuf.Node("camera", **context.node_options) as node:
        images = node.create_publisher(Image, context.topic(IMAGE_TOPIC), 1)
        infos = node.create_publisher(CameraInfo, context.topic(CAMERA_INFO_TOPIC), 1)
        images.wait_for_subscribers(2 if "preview" in settings.save else 1, None)  # the node, and the sink
        infos.wait_for_subscribers(1, None)
        context.channel.send("ready")

        first = True
        # Each frame is decoded while the one before it is in the network.
        for frame in islice(source.frames(), settings.frames):
            context.orders.get()
            if isinstance(frame, Unreadable):
                context.channel.send("skipped", name=frame.name, reason=frame.reason)
                continue
            image, label = frame.image, Label(frame.name, frame.stamp_ns)
            if first:
                check_given_focal(settings, image.width)
                first = False
            header = Header(stamp=node.get_clock().now().to_msg(), frame_id=label.as_frame_id())
            info = given or frame.info
            if info is None:
                info = pinhole_camera_info(image.height, image.width, settings.focal_for(image.width))
            image.header = info.header = header
            image.data = rosbuf.buffer_from(np.frombuffer(image.data, np.uint8), stream)  # type: ignore[call-overload]
            infos.publish(info)
            images.publish(image)
        context.orders.get()
        context.channel.send("end", notes=source.notes)
        node.spin()


def check_given_focal(settings: RunSettings, width: int) -> None:
    """Ends the run at once, where the node would skip every frame and blame a CameraInfo."""
    if settings.focal is None and settings.hfov is None:
        return
    focal = settings.focal_for(width)
    shortest, longest = focal_range(1, width)  # one oddly tall image is the node's to skip
    if not shortest <= focal <= longest:
        option, unit = ("--focal", "pixels, not in millimetres") if settings.focal else ("--hfov", "degrees")
        raise DepthError(
            f"{option} means a focal length of {focal:g} px, which no camera {width} pixels wide has; "
            f"give the camera's own, in {unit}"
        )


def pinhole_camera_info(height: int, width: int, focal: float) -> CameraInfo:
    k = np.array([[focal, 0, (width - 1) / 2], [0, focal, (height - 1) / 2], [0, 0, 1]])
    return CameraInfo(
        height=height,
        width=width,
        distortion_model="plumb_bob",
        d=np.zeros(5),
        k=k.ravel(),
        r=np.eye(3).ravel(),
        p=(k @ np.eye(3, 4)).ravel(),
    )
