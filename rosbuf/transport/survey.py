"""Asks every node of a domain on this machine for its endpoints and links, without joining the graph."""

import contextlib
import os
import selectors
import socket
import time
from dataclasses import dataclass, field

from rosbuf import _process, _settings
from rosbuf.errors import PeerError
from rosbuf.transport import wire
from rosbuf.transport.channel import Channel
from rosbuf.transport.directory import Directory
from rosbuf.transport.endpoints import Endpoint, Link, NodeIdentity


@dataclass
class Answer:
    """What one node said. `problem` tells why that is not everything."""

    name: str
    rmw: str = ""
    endpoints: dict[int, Endpoint] = field(default_factory=dict)
    links: dict[int, list[Link]] = field(default_factory=dict)
    problem: str | None = "it did not answer in time; it may be stopped or busy"


def survey(domain_id: int, timeout_sec: float) -> list[Answer]:
    identity = NodeIdentity(
        os.urandom(16).hex(), "rosbuf topics", _settings.host(), _process.identity, "local"
    )
    answers = []
    with contextlib.ExitStack() as stack:
        directory = stack.enter_context(contextlib.closing(Directory(domain_id, identity.id)))
        waiting = stack.enter_context(selectors.DefaultSelector())
        for node_id, connection in directory.dial_others():
            answers.append(answer := Answer(f"node {node_id}"))
            if isinstance(connection, socket.socket):
                channel = stack.enter_context(contextlib.closing(Channel(connection)))
                channel.send(identity)
                channel.send(wire.Survey())
                waiting.register(connection, selectors.EVENT_READ, (channel, answer))
            else:
                answer.problem = f"it cannot be reached ({connection})"

        deadline = time.monotonic() + timeout_sec
        while waiting.get_map() and (left := deadline - time.monotonic()) > 0:
            for key, _ in waiting.select(left):
                if _read_one(*key.data):
                    waiting.unregister(key.fileobj)
    return answers


def _read_one(channel: Channel, answer: Answer) -> bool:
    """Returns whether the node has nothing more to say."""
    try:
        received = channel.receive()
    except EOFError:
        answer.problem = "it left while it was asked"
        return True
    except PeerError as error:
        answer.problem = str(error)
        return True
    match frame := received and received[0]:
        case NodeIdentity():
            answer.name, answer.rmw = frame.name, frame.rmw
        case Endpoint():
            answer.endpoints[frame.id] = frame
        case wire.Withdraw():
            answer.endpoints.pop(frame.endpoint, None)
        case wire.LinkReport():
            link = Link(frame.peer, frame.backend or None, frame.reason or None, *frame[4:])
            answer.links.setdefault(frame.endpoint, []).append(link)
        case wire.Survey():
            answer.problem = None
    return answer.problem is None
