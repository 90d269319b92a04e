"""The arguments of `rosbuf bridge`."""

from typing import Annotated

import typer

from rosbuf.errors import ConfigurationError
from rosbuf.tools.bridge.run import run_bridge


def command(
    from_ros: Annotated[
        list[str] | None, typer.Option(metavar="TOPIC", help="Relay from ROS to rosbuf nodes. Repeatable.")
    ] = None,
    to_ros: Annotated[
        list[str] | None, typer.Option(metavar="TOPIC", help="Relay from rosbuf nodes to ROS. Repeatable.")
    ] = None,
) -> None:
    """Relay topics between this machine's rosbuf nodes and ROS, through your rclpy and its RMW."""
    if not (from_ros or to_ros):
        raise ConfigurationError("there is nothing to relay; give --from-ros TOPIC or --to-ros TOPIC")
    run_bridge(from_ros or [], to_ros or [])
