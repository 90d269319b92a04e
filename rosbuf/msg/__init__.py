"""ROS 2 message types: `from rosbuf.msg import Image`, or `load("pkg/msg/Name")` for any other."""

import os
from typing import Any

__all__ = ["load"]


def load(name: str, folder: str | os.PathLike[str] | None = None) -> Any:
    """The class of the type `pkg/msg/Name`: a standard one, or from `folder` or AMENT_PREFIX_PATH."""
    from rosbuf.msg import _definitions

    return _definitions.load(name, folder)


def __getattr__(name: str) -> Any:
    # Definitions are read on first use, which keeps `import rosbuf` quick.
    if name[:1].isupper():
        from rosbuf.msg import _types

        if full_name := _types.standard_name(name):
            globals()[name] = message_type = _types.message_class(full_name)
            return message_type
    raise AttributeError(f"{name!r} is no standard message type; use rosbuf.msg.load('pkg/msg/{name}')")
