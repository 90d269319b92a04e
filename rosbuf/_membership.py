"""A node's membership of the graph: its exchange, its local lane and, with an RMW, its lane to ROS."""

import contextlib
import logging
import os

from rosbuf import _process, _settings
from rosbuf._names import Names
from rosbuf.backends import registry
from rosbuf.errors import ConfigurationError
from rosbuf.msg._message import Message
from rosbuf.transport import local
from rosbuf.transport.endpoints import Endpoint, NodeIdentity
from rosbuf.transport.exchange import Exchange
from rosbuf.transport.receiver import Options, Receiver
from rosbuf.transport.rmw.base import NodeDescription
from rosbuf.transport.rmw.choice import open_middleware
from rosbuf.transport.rmw.lane import RmwLane
from rosbuf.transport.rmw.topics import RmwReceiver, RmwSender
from rosbuf.transport.sender import Sender


class Membership:
    def __init__(self, names: Names, rmw: str | None, domain_id: int, log: logging.Logger) -> None:
        host = _settings.host()
        rmw, middleware = open_middleware(
            rmw, NodeDescription(names.name, names.namespace, domain_id, host, log)
        )
        with contextlib.ExitStack() as undo:
            if middleware is not None:
                undo.callback(middleware.close)
            # The socket bears the RMW's name for the node and listens first, so neighbours know each other.
            node_id = os.urandom(16).hex() if middleware is None else middleware.node_id
            identity = NodeIdentity(node_id, names.full_name, host, _process.identity, rmw)
            self.exchange = Exchange(identity, registry.current, log)
            try:
                lane = local.LocalLane(self.exchange, domain_id)
            except OSError as error:
                raise ConfigurationError(
                    f"cannot open this node's sockets: {error}; raise `ulimit -n`"
                ) from error
            undo.callback(lane.close)
            self.wait_for_arrivals = lane.wait_for_arrivals
            self._rmw_lane = None if middleware is None else RmwLane(self.exchange, middleware, lane.serve)
            if self._rmw_lane:
                undo.callback(self._rmw_lane.close)
            self._close_lanes = undo.pop_all().close
        local.settle()

    def add_sender(self, endpoint: Endpoint) -> Sender:
        sender = (RmwSender if self._rmw_lane else Sender)(self.exchange, endpoint)
        self._add(sender)
        return sender

    def add_receiver(self, endpoint: Endpoint, message_type: type[Message], options: Options) -> Receiver:
        receiver = (RmwReceiver if self._rmw_lane else Receiver)(
            self.exchange, endpoint, message_type, options
        )
        self._add(receiver)
        return receiver

    def remove(self, endpoints: list[Sender | Receiver]) -> None:
        """What has been published is first given time to arrive."""
        self.exchange.drain([each for each in endpoints if isinstance(each, Sender)])
        for each in endpoints:
            self.exchange.remove(each)
            if self._rmw_lane and isinstance(each, RmwSender | RmwReceiver):
                self._rmw_lane.remove(each)

    def close(self) -> None:
        try:
            endpoints = list(self.exchange.endpoints.values())
            # Subscriptions go first: one that is no longer spun must not hold up our own publishers.
            self.remove([each for each in endpoints if isinstance(each, Receiver)])
            self.remove([each for each in endpoints if isinstance(each, Sender)])
        finally:
            self._close_lanes()

    def _add(self, ours: Sender | Receiver) -> None:
        if self._rmw_lane and isinstance(ours, RmwSender | RmwReceiver):
            self._rmw_lane.add(ours)
        self.exchange.add(ours)
        local.settle()
