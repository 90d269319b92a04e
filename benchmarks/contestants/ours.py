"""rosbuf, with its default settings: a new Buffer and message for each frame, and handles in `with`."""

from typing import Literal

import rosbuf
from benchmarks.lane import Lane, Step, WrongFrameError
from rosbuf.msg import Image

# What the clock covers: closing the write handle and publishing; publishing alone; or that with a block
# that the subscriber has yet to import.
Timed = Literal["close", "publish", "import"]


def publisher(lane: Lane, accepted: str, timed: Timed = "close") -> Step:
    node = lane.node("publisher")
    publishers = [node.create_publisher(Image, f"/frames_{index}", 1) for index in range(lane.case.topics)]
    for each in publishers:
        each.wait_for_subscribers(lane.case.subscribers)
    memory, size = lane.memory, lane.case.size
    backend = "cuda" if lane.on_gpu else "shm"
    kept = []

    def send() -> None:
        for each in publishers:
            data = rosbuf.allocate_buffer(size, backend)
            message = Image(height=1, width=size, step=size, encoding="mono8", data=data)
            with rosbuf.from_output_buffer(data, memory.stream) as target:
                lane.write(memory.address(target))
            if timed != "close":
                lane.start_clock()
            each.publish(message)
            if timed == "import":
                kept.append(data)

    return send


def subscriber(lane: Lane, accepted: str, timed: Timed = "close") -> Step:
    node = lane.node("subscriber")
    memory = lane.memory
    backends = []

    def on_image(message: Image) -> None:
        with rosbuf.from_input_buffer(message.data, memory.stream) as source:
            lane.read(memory.address(source), len(message.data))
        backends.append(message.data.backend_type)

    for index in range(lane.case.topics):
        node.create_subscription(Image, f"/frames_{index}", on_image, 1, acceptable_buffer_backends=accepted)

    def receive() -> None:
        backends.clear()
        while len(backends) < lane.case.topics:
            node.spin_once()
        if set(backends) != {accepted}:
            raise WrongFrameError(f"frame {lane.frame} came by {backends[0]}, not {accepted}")

    return receive
