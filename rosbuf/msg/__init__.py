"""ROS 2 message types: `from rosbuf.msg import Image`, or `load("pkg/msg/Name")` for any other."""

import os
from typing import TYPE_CHECKING, Any

from rosbuf.msg._image import image_from as image_from

# `import *` leaves these types out, lest they hide the classes of the same name in `rosbuf`.
_ALSO_IN_ROSBUF = {"Duration", "Node", "Parameter", "QoSProfile", "Time"}


def load(name: str, folder: str | os.PathLike[str] | None = None) -> Any:
    """The class of the type `pkg/msg/Name`: a standard one, or from `folder` or AMENT_PREFIX_PATH."""
    from rosbuf.msg import _definitions

    return _definitions.load(name, folder)


def __dir__() -> list[str]:
    from rosbuf.msg import _types

    return sorted({"image_from", "load", *(name.rpartition("/")[2] for name in _types._STANDARD)})


def _look_up(name: str) -> Any:
    # Definitions are read on first use, which keeps `import rosbuf` quick.
    if name == "__all__":
        return [each for each in __dir__() if each not in _ALSO_IN_ROSBUF]
    if name[:1].isupper():
        from rosbuf.msg import _types

        if full_name := _types.standard_name(name):
            globals()[name] = message_type = _types.message_class(full_name)
            return message_type
    raise AttributeError(f"{name!r} is no standard message type; use rosbuf.msg.load('pkg/msg/{name}')")


if TYPE_CHECKING:
    from rosbuf.msg._standard import *  # noqa: F403
else:
    __getattr__ = _look_up
