"""The two depth nodes that are timed: before and after the migration."""

import contextlib
import functools
import logging
import os
from collections.abc import Callable
from pathlib import Path
from time import perf_counter
from typing import Any

import numpy as np

import rosbuf
from benchmarks.depth_ends import CAMERA, Route, Setup
from benchmarks.lane import Lane, Step
from benchmarks.memory import memory_on
from benchmarks.targets import IN_TO_OUT
from benchmarks.workers import UnavailableError
from depth.engines import Engine, EngineBuilder
from depth.errors import DepthError
from depth.estimator import new_processor
from depth.geometry import metres_per_unit, network_size
from depth.node import CAMERA_INFO_TOPIC, DEPTH_TOPIC, IMAGE_TOPIC, NODE_NAME, DepthNode
from depth.processing.base import SkyFill
from rosbuf.message_filters import Subscriber, TimeSynchronizer
from rosbuf.msg import CameraInfo, Image

NETWORK = network_size(CAMERA)
# A seeded network calls nearly everything sky, and filled frames would all look alike.
NO_SKY = SkyFill(threshold=1e9)

Note = Callable[[str, float], None]


class Stages:
    """Notes the time from one call to the next, once the stream's work has finished."""

    def __init__(self, note: Note, stream: rosbuf.Stream | None) -> None:
        self._note, self._stream = note, stream
        self._last = perf_counter()

    def end(self, stage: str) -> None:
        if self._stream is not None:
            self._stream.synchronize()
        self._note(stage, perf_counter() - self._last)
        self._last = perf_counter()


class UnmigratedNode(rosbuf.Node):
    """DepthNode's arithmetic and engine as before a migration: CPU messages, OpenCV, pageable copies."""

    def __init__(self, setup: Setup) -> None:
        self._builder = EngineBuilder(
            engine=setup.engine, model=setup.model, gpu_in_use=setup.on_gpu, log=logging.getLogger()
        )
        super().__init__(NODE_NAME, rmw="local")
        self.note: Note = lambda stage, seconds: None
        self.frames = 0
        self.stream = memory_on(setup.on_gpu).stream
        self._processor = new_processor(on_gpu=False)
        self._input = np.empty((3, *NETWORK), np.float32)
        self.depth_publisher = self.create_publisher(Image, f"~/{DEPTH_TOPIC}", 1)
        inputs = [
            Subscriber(self, kind, f"~/{topic}", rosbuf.qos_profile_sensor_data)
            for kind, topic in ((Image, IMAGE_TOPIC), (CameraInfo, CAMERA_INFO_TOPIC))
        ]
        self._pairs = TimeSynchronizer(inputs, 10)
        self._pairs.registerCallback(self.on_frame)

    def build(self) -> None:
        self.engine: Engine = self._builder.build(NETWORK)

    def on_frame(self, image: Any, info: Any) -> None:
        start = perf_counter()
        pixels = np.frombuffer(image.data, np.uint8).reshape(image.height, image.width, 3)
        metres = self.estimate(pixels, info.k[0], info.k[4])
        stages = Stages(self.note, None)
        height, width = metres.shape
        self.depth_publisher.publish(
            Image(
                header=image.header, height=height, width=width, encoding="32FC1", step=4 * width, data=metres
            )
        )
        stages.end("publish the depth")
        self.note(IN_TO_OUT, perf_counter() - start)
        self.frames += 1

    def estimate(self, pixels: Any, fx: float, fy: float) -> Any:
        stages = Stages(self.note, None)
        self._processor.preprocess(pixels, "bgr8", self._input)
        stages.end("preprocess")
        raw, sky = self.infer(self._input)
        stages = Stages(self.note, None)
        metres = np.empty(CAMERA, np.float32)
        self._processor.postprocess(raw, sky, metres_per_unit(fx, fy, CAMERA, NETWORK), NO_SKY, metres)
        stages.end("postprocess")
        return metres

    def infer(self, image: Any) -> tuple[Any, Any]:
        stages = Stages(self.note, self.stream)
        if self.stream is None:
            self.engine.image[...] = image
            outputs = self.engine.infer()
            stages.end("network")
            return outputs
        with self.stream:
            self.engine.image.set(image)
            stages.end("upload")
            raw, sky = self.engine.infer()
            stages.end("network")
            outputs = raw.get(), sky.get()
            stages.end("download")
        return outputs


class MigratedNode(DepthNode):
    """The depth node as it is. With `wait`, each callback ends by waiting for its GPU work, to time it."""

    def __init__(self, setup: Setup) -> None:
        self.note: Note = lambda stage, seconds: None
        self.frames = 0
        self.wait = False
        parameters = {"engine": setup.engine, "model": setup.model, "sky_threshold": NO_SKY.threshold}
        super().__init__(rmw="local", parameter_overrides=parameters)

    def on_frame(self, image: Any, info: CameraInfo) -> None:
        stages = Stages(self.note, self.stream)
        super().on_frame(image, info)
        if self.wait:
            stages.end(IN_TO_OUT)
        self.frames += 1

    def on_skipped_frame(self, error: Exception) -> None:
        raise error


@functools.cache
def node_for(setup: Setup, migrated: bool, folder: Path) -> Any:
    """One for all measurements, because its weights and engine take long to make."""
    os.environ.update(ROSBUF_RUNTIME_DIR=str(folder), ROSBUF_BACKEND="cuda" if setup.on_gpu else "shm")
    return MigratedNode(setup) if migrated else UnmigratedNode(setup)


def load(setup: Setup, migrated: bool, folder: Path) -> None:
    try:
        node_for(setup, migrated, folder)
    except DepthError as error:  # so far it has only looked for the engine's library
        raise UnavailableError(str(error)) from error


def relay(lane: Lane, route: Route) -> Step:
    node = node_for(route.setup, route.migrated, lane.folder)
    node.note, node.wait = lane.note, route.node_alone
    node.depth_publisher.wait_for_subscribers(1)

    def one_frame() -> None:
        before = node.frames
        with node.stream or contextlib.nullcontext():  # as in DepthNode.spin
            while node.frames == before:
                node.spin_once()

    return one_frame
