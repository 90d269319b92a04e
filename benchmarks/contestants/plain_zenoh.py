"""zenoh with raw bytes, express and with its shared memory on. A GPU frame is downloaded and uploaded.

The sessions meet on a Unix socket, with scouting off, so nothing reaches the network.
"""

import json
import mmap
from typing import Any

from benchmarks.lane import Lane, Step, until
from benchmarks.machine import can_lock, room_in_dev_shm
from benchmarks.memory import address_of, the_gpu
from rosbuf._support.extras import require

zenoh = require("zenoh", "zenoh")
_KEY = "frames"
_DEFAULT_POOL_BYTES = 16 << 20


def _open(lane: Lane, listening: bool) -> Any:
    endpoints = [f"unixsock-stream/{lane.folder}/zenoh"]
    pool_bytes = max(_DEFAULT_POOL_BYTES, 4 * lane.case.size)
    every_pool = (1 + lane.case.subscribers) * pool_bytes
    shared_memory = {
        # zenoh locks its own pool and its peer's into RAM, and loses frames where it may not.
        "enabled": can_lock(3 * pool_bytes) and room_in_dev_shm() >= every_pool,
        "mode": "init",
        "transport_optimization": {"pool_size": pool_bytes},
    }
    config = {
        "mode": "peer" if listening else "client",
        "listen": {"endpoints": endpoints if listening else []},
        "connect": {"endpoints": [] if listening else endpoints},
        "scouting": {"delay": 0, "multicast": {"enabled": False}, "gossip": {"enabled": False}},
        "transport": {"shared_memory": shared_memory},
    }
    return lane.cleanup.enter_context(zenoh.open(zenoh.Config.from_json5(json.dumps(config))))


def _device_frame(lane: Lane) -> int:
    address = int(the_gpu().call("cuMemAlloc", lane.case.size))
    lane.cleanup.callback(the_gpu().call, "cuMemFree", address)
    return address


def publisher(lane: Lane) -> Step:
    session = _open(lane, listening=True)
    sender = session.declare_publisher(_KEY, congestion_control=zenoh.CongestionControl.BLOCK, express=True)
    tokens: list[object] = []
    session.liveliness().declare_subscriber("ready/*", tokens.append, history=True)
    for index, peer in enumerate(lane.peers):
        peer.send(str(index).encode())
    until(lambda: len(tokens) == lane.case.subscribers)

    # Pinning takes whole pages, so no other data may share the first or the last.
    payload = bytearray(lane.case.size + 2 * mmap.PAGESIZE)
    del payload[: mmap.PAGESIZE], payload[lane.case.size :]
    frame = host = address_of(payload)
    if lane.on_gpu:
        gpu, frame = the_gpu(), _device_frame(lane)
        gpu.call("cuMemHostRegister", host, len(payload), 0)
        lane.cleanup.callback(lambda: gpu.call("cuMemHostUnregister", address_of(payload)))

    def send() -> None:
        lane.write(frame)
        if lane.on_gpu:
            gpu.copy(host, frame, len(payload))
            gpu.synchronize()
        sender.put(payload)

    return send


def subscriber(lane: Lane) -> Step:
    index = int(lane.peers[0].recv(16))  # sent once the publisher listens
    session = _open(lane, listening=False)
    samples = session.declare_subscriber(_KEY)
    # Declarations arrive in order, so whoever sees this token knows of the subscription.
    lane.cleanup.enter_context(session.liveliness().declare_token(f"ready/{index}"))
    frame = _device_frame(lane) if lane.on_gpu else None

    def receive() -> None:
        payload = samples.recv().payload.to_bytes()
        if frame is not None:
            the_gpu().copy(frame, address_of(payload), min(len(payload), lane.case.size))
        lane.read(frame or address_of(payload), len(payload))

    return receive
