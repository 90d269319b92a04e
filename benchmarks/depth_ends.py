"""The camera and the sink at the two ends of a depth node."""

import copy
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

import rosbuf
from benchmarks.lane import Lane, Step, WrongFrameError, until
from benchmarks.memory import Gpu, Host
from depth.geometry import Size
from depth.node import CAMERA_INFO_TOPIC, DEPTH_TOPIC, IMAGE_TOPIC, NODE_NAME
from rosbuf.msg import CameraInfo, Header, Image

CAMERA = Size(1080, 1920)
FOCAL = 1000.0
PICTURES = 3  # shown in turn
_DEPTH_BYTES = 4 * CAMERA.height * CAMERA.width
_SPOTS = 128
_TILE = 40
_TOLERANCE = 0.05  # mean relative error; two builds of one float16 engine need not agree exactly


class Setup(NamedTuple):
    engine: str
    model: str
    on_gpu: bool


class Route(NamedTuple):
    setup: Setup
    migrated: bool
    expected: list[list[float]]  # each picture's depth at the spots
    node_alone: bool  # the sink keeps off the GPU until the node has finished

    @property
    def backend(self) -> str:
        return ("cuda" if self.setup.on_gpu else "shm") if self.migrated else "cpu"


def picture(index: int) -> NDArray[np.uint8]:
    tiles = np.random.default_rng(index).integers(256, size=(*(side // _TILE for side in CAMERA), 3))
    return tiles.astype(np.uint8).repeat(_TILE, 0).repeat(_TILE, 1)


def spots_of(memory: Host | Gpu, address: int) -> NDArray[np.float32]:
    return memory.spots(address, _SPOTS, _DEPTH_BYTES // _SPOTS, width=4).view(np.float32)


def publisher(lane: Lane, route: Route) -> Step:
    node = lane.node("camera")
    images = node.create_publisher(Image, f"/{NODE_NAME}/{IMAGE_TOPIC}", 1)
    infos = node.create_publisher(CameraInfo, f"/{NODE_NAME}/{CAMERA_INFO_TOPIC}", 1)
    images.wait_for_subscribers(1)
    infos.wait_for_subscribers(1)
    height, width = CAMERA
    matrix = [FOCAL, 0, width / 2, 0, FOCAL, height / 2, 0, 0, 1]

    def stored(pixels: NDArray[np.uint8]) -> rosbuf.Buffer:
        buffer = rosbuf.allocate_buffer(pixels.size, route.backend)
        with rosbuf.from_output_buffer(buffer, None) as target:
            target.array(pixels.shape)[...] = pixels
        return buffer

    originals = [stored(picture(index)) for index in range(PICTURES)]

    def send() -> None:
        data = copy.deepcopy(originals[lane.frame % PICTURES])
        data.wait()
        header = Header(stamp=node.get_clock().now().to_msg())
        info = CameraInfo(header=header, height=height, width=width, k=matrix)
        image = Image(header=header, height=height, width=width, encoding="bgr8", step=3 * width, data=data)
        lane.start_clock()
        infos.publish(info)
        images.publish(image)

    return send


def subscriber(lane: Lane, route: Route) -> Step:
    node, memory = lane.node("sink"), lane.memory
    expected = np.array(route.expected)
    received = 0

    def on_depth(depth: Any) -> None:
        nonlocal received
        if (len(depth.data), depth.data.backend_type) != (_DEPTH_BYTES, route.backend):
            raise WrongFrameError(f"the depth has {len(depth.data)} bytes on {depth.data.backend_type}")
        with rosbuf.from_input_buffer(depth.data, memory.stream) as source:
            seen = spots_of(memory, memory.address(source))
            lane.stop_clock()
        check_depth(seen, expected, lane.frame % PICTURES)
        received += 1

    subscription = node.create_subscription(
        Image,
        f"/{NODE_NAME}/{DEPTH_TOPIC}",
        on_depth,
        1,
        acceptable_buffer_backends=route.backend,
        complete_only=route.node_alone,
    )
    until(subscription.get_publisher_count)

    def receive() -> None:
        while received < lane.frame:
            node.spin_once()

    return receive


def check_depth(seen: NDArray[np.float32], expected: NDArray[np.float64], shown: int) -> None:
    errors = np.abs(seen / expected - 1).mean(axis=1)
    if not errors[shown] < _TOLERANCE or errors.argmin() != shown:
        raise WrongFrameError(f"the depth of picture {shown} differs from each picture's by {errors}")
