"""iceoryx2's Python binding: a loaned slice, and an event to block on, since its subscribers only poll."""

import ctypes
from typing import Any

from benchmarks.lane import Lane, Step
from rosbuf._support.extras import require

iox = require("iceoryx2", "bench")


def _services(lane: Lane) -> tuple[Any, Any]:
    iox.set_log_level(iox.LogLevel.Error)
    config = iox.config.default()
    config.global_cfg.root_path = iox.Path.new(str(lane.folder))
    node = iox.NodeBuilder.new().config(config).create(iox.ServiceType.Ipc)
    name = iox.ServiceName.new("/".join(lane.folder.parts[-2:]))
    frames = (
        node.service_builder(name)
        .publish_subscribe(iox.Slice[ctypes.c_uint8])
        .max_subscribers(lane.case.subscribers)
        .subscriber_max_buffer_size(1)
        .subscriber_max_borrowed_samples(1)
        .history_size(0)
    )
    return frames.open_or_create(), node.service_builder(name).event().open_or_create()


def publisher(lane: Lane) -> Step:
    frames, events = _services(lane)
    sender = frames.publisher_builder().initial_max_slice_len(lane.case.size).create()
    notifier = events.notifier_builder().create()
    for peer in lane.peers:
        peer.send(b".")
    for peer in lane.peers:
        peer.recv(1)

    def send() -> None:
        sample = sender.loan_slice_uninit(lane.case.size)
        lane.write(sample.payload_ptr)
        sample.assume_init().send()
        notifier.notify()

    return send


def subscriber(lane: Lane) -> Step:
    lane.peers[0].recv(1)  # the services exist
    frames, events = _services(lane)
    receiver, listener = frames.subscriber_builder().create(), events.listener_builder().create()
    lane.peers[0].send(b".")

    def receive() -> None:
        while (sample := receiver.receive()) is None:
            listener.blocking_wait()
        lane.read(sample.payload_ptr, sample.payload().len())
        sample.delete()

    return receive
