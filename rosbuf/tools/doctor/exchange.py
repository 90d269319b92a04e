"""The proof: a frame from a second process, through the real runtime directory."""

import os
import subprocess
import sys
import tempfile
import time

import numpy as np

import rosbuf
from rosbuf._support.children import python_command
from rosbuf._support.trial import PATIENCE_SEC, why_it_failed
from rosbuf.msg import Image
from rosbuf.tools.doctor.findings import Finding

SENDER = "from rosbuf.tools.doctor.exchange import send; send(*sys.argv[1:])"
_HEIGHT, _WIDTH = 1080, 1920
_LATCHED = rosbuf.QoSProfile(depth=1, durability=rosbuf.DurabilityPolicy.TRANSIENT_LOCAL)
_CURE = "mend what is broken above; if nothing is, please report it with this output"


def _pixels() -> bytes:
    return np.random.default_rng(0).bytes(_HEIGHT * _WIDTH * 3)


def _node(name: str) -> rosbuf.Node:
    return rosbuf.Node(name, rmw="local", use_global_arguments=False)


def send(backend: str, topic: str) -> None:
    """The child: publishes one frame, and stays until its standard input closes."""
    pixels = np.frombuffer(_pixels(), np.uint8)
    with _node("doctor_sender") as node:
        data = rosbuf.allocate_buffer(pixels.size, backend)
        with rosbuf.from_output_buffer(data, None) as target:
            target.array()[...] = pixels
        image = Image(height=_HEIGHT, width=_WIDTH, step=3 * _WIDTH, encoding="rgb8", data=data)
        node.create_publisher(Image, topic, _LATCHED).publish(image)
        sys.stdin.read()


def prove(backend: str) -> Finding:
    check = f"exchange on {backend}"
    try:
        frame, reason = _receive(backend)
        intact = frame.to_bytes() == _pixels()
    except rosbuf.RosbufError as error:
        return Finding(check, "broken", str(error), _CURE)
    if not intact:
        return Finding(check, "broken", "the frame arrived with other bytes than were sent", _CURE)
    if frame.backend_type != backend:
        return Finding(check, "lacking", f"the frame arrived intact, but as a copy: {reason}", "see above")
    return Finding(check, "ok", "a 1080p frame came from another process, intact and with no copy")


def _receive(backend: str) -> tuple[rosbuf.Buffer, str | None]:
    topic = f"/rosbuf_doctor/run_{os.urandom(8).hex()}"
    arrived: list[Image] = []
    with _node("doctor") as node, tempfile.TemporaryFile("w+", errors="replace") as errors:
        subscription = node.create_subscription(
            Image, topic, arrived.append, _LATCHED, acceptable_buffer_backends=backend
        )
        command = [*python_command(SENDER), backend, topic]
        with subprocess.Popen(command, stdin=subprocess.PIPE, stderr=errors) as child:
            deadline = time.monotonic() + PATIENCE_SEC
            while not arrived and child.poll() is None and time.monotonic() < deadline:
                node.spin_once(0.05)
            if arrived:
                return arrived[0].data, next((link.reason for link in subscription.links()), None)
            if (status := child.poll()) is None:
                child.kill()
                raise rosbuf.RosbufError(f"no frame came within {PATIENCE_SEC} s")
        errors.seek(0)
        raise rosbuf.RosbufError(f"the sending process failed: {why_it_failed(status, errors.read())}")
