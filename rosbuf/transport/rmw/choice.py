"""Which RMW a node uses."""

import os
from collections.abc import Callable
from importlib import import_module

from rosbuf.errors import ConfigurationError, MissingExtraError
from rosbuf.transport.negotiation import RMWS
from rosbuf.transport.rmw.base import Middleware, NodeDescription

_ROS_DEFAULT = "rmw_fastrtps_cpp"


def open_middleware(given: str | None, node: NodeDescription) -> tuple[str, Middleware | None]:
    """The RMW's name and, unless that is "local", its middleware."""
    name = given or os.environ.get("RMW_IMPLEMENTATION", "").strip()
    if name and name not in RMWS:
        source = "rmw" if given else "RMW_IMPLEMENTATION"
        raise ConfigurationError(
            f"{source} cannot be {name!r}; use one of {', '.join(RMWS)}. "
            "For any other RMW, use local and run `rosbuf bridge`"
        )
    if name:
        return name, None if name == "local" else _middleware_class(name)(node)
    if os.environ.get("ROS_DISTRO"):
        try:
            return _ROS_DEFAULT, _middleware_class(_ROS_DEFAULT)(node)
        except MissingExtraError as error:
            node.log.warning(
                f"ROS cannot see this node, which reaches only this machine's rosbuf nodes: {error}"
            )
    return "local", None


def _middleware_class(name: str) -> Callable[[NodeDescription], Middleware]:
    module, kind = ("zenoh", "ZenohMiddleware") if name == "rmw_zenoh_cpp" else ("dds", "DdsMiddleware")
    found: Callable[[NodeDescription], Middleware] = getattr(import_module(f"{__package__}.{module}"), kind)
    return found
