"""The publishing end of a topic."""

from typing import TYPE_CHECKING, Any

from rosbuf import _nvtx, _process
from rosbuf.errors import ClosedError, MessageError
from rosbuf.transport.endpoints import Link

if TYPE_CHECKING:
    from rosbuf.transport.sender import Sender


class Publisher:
    """Made by `Node.create_publisher`. Any thread may use it."""

    def __init__(self, sender: "Sender", message_type: type) -> None:
        self._sender = sender
        self._exchange = sender.exchange
        self._message_type = message_type
        self.topic_name = sender.endpoint.topic
        self._range_name = f"publish {self.topic_name}"

    def publish(self, message: Any) -> None:
        """Send a snapshot of `message`, closing any open write handle on its Buffers.

        It waits for neither the GPU nor a subscriber, except under reliable keep-all QoS.
        There it raises ConfigurationError if only this thread's own spinning could end the wait.
        """
        if not self._alive():
            raise ClosedError(f"the publisher on {self.topic_name} was destroyed; create a new one")
        if not isinstance(message, self._message_type):
            given = type(message)
            raise MessageError(
                f"{self.topic_name} carries rosbuf.msg's {self._sender.endpoint.type_name}, "
                f"not {given.__name__} from {given.__module__}"
            )
        marked = _nvtx.start(self._range_name)
        try:
            self._sender.publish(message)  # type: ignore[arg-type]
        finally:
            _nvtx.end(marked)

    def get_subscription_count(self) -> int:
        return len(self.links())

    def wait_for_subscribers(self, count: int = 1, timeout_sec: float | None = None) -> bool:
        """Block until `count` subscriptions are matched. Returns whether they were, in time."""
        if self._alive():
            with self._exchange.lock:
                self._exchange.changed.wait_for(
                    lambda: len(self._sender.reports()) >= count or not self._alive(), timeout_sec
                )
        return self.get_subscription_count() >= count

    def links(self) -> list[Link]:
        """One record per matched subscription. Here `delivered` counts the messages handed to it."""
        if not self._alive():
            return []
        with self._exchange.lock:
            return self._sender.reports()

    def _alive(self) -> bool:
        _process.check_not_inherited(self._exchange.identity.process, "publisher")
        return self._sender.endpoint.id in self._exchange.endpoints
