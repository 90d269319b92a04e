"""The last process: pairs each image with its depth and writes both to files."""

from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

import rosbuf
from depth.node import DEPTH_TOPIC, IMAGE_TOPIC
from depth.pipeline.context import WorkerContext, describe_links
from depth.results import ResultWriter
from depth.sources import open_source
from rosbuf.message_filters import Subscriber, TimeSynchronizer
from rosbuf.msg import Image


class _Sink(rosbuf.Node):
    def __init__(self, context: WorkerContext, writer: ResultWriter) -> None:
        self._source = open_source(Path(context.settings.input))
        super().__init__("sink", **context.node_options)
        self._channel = context.channel
        self._writer = writer
        self._frames_seen = 0
        self._images, self._depths = (
            Subscriber(self, Image, context.topic(topic), qos_profile=1, acceptable_buffer_backends="any")
            for topic in (IMAGE_TOPIC, DEPTH_TOPIC)
        )
        self._pairs = TimeSynchronizer([self._images, self._depths], 1)
        self._pairs.registerCallback(self._on_frame)

    def _on_frame(self, image: Image, depth: Image) -> None:
        depth.data.wait()  # the message comes while the GPU is still at work
        latency_ns = (self.get_clock().now() - rosbuf.Time.from_msg(depth.header.stamp)).nanoseconds
        self._writer.write(self._source.frame_name(self._frames_seen), _host_copy(image), _host_copy(depth))
        self._frames_seen += 1
        self._channel.send("frame", latency_ms=latency_ns / 1e6, width=image.width)

    def describe_links(self) -> list[dict[str, Any]]:
        return [
            *describe_links(DEPTH_TOPIC, "depth", "sink", self._depths.sub.links()),
            *describe_links(IMAGE_TOPIC, "camera", "sink", self._images.sub.links()),
        ]


def _host_copy(image: Image) -> NDArray[Any]:
    with rosbuf.from_input_buffer(image.data, None) as source:
        return np.array(source.image(image))


def run_sink(context: WorkerContext) -> None:
    writer = ResultWriter(Path(context.settings.out))
    with _Sink(context, writer) as sink:
        context.channel.send("ready")
        context.spin_until_order(sink)
        writer.finish()
        context.channel.send("finished", links=sink.describe_links())
        sink.spin()
