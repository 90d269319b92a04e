"""Which RMW a node uses."""

import os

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
        return name, None if name == "local" else _open(name, node)
    if os.environ.get("ROS_DISTRO"):
        try:
            return _ROS_DEFAULT, _open(_ROS_DEFAULT, node)
        except MissingExtraError as error:
            node.log.warning(
                f"ROS cannot see this node, which reaches only this machine's rosbuf nodes: {error}"
            )
    return "local", None


def _open(name: str, node: NodeDescription) -> Middleware:
    """Importing a middleware loads its library, so that waits until it is chosen."""
    if name == "rmw_zenoh_cpp":
        from rosbuf.transport.rmw.zenoh import ZenohMiddleware

        return ZenohMiddleware(node)
    from rosbuf.transport.rmw.dds import DdsMiddleware

    return DdsMiddleware(node)
