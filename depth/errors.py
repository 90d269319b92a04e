"""What can go wrong, by whose fault it is. Each message names the cause and the cure."""

import rosbuf

__all__ = ["DepthError"]


class DepthError(rosbuf.RosbufError):
    """The job cannot go on: a bad setting, model or file."""


class UnusableFrameError(DepthError):
    """This frame gives no depth; the next one may."""
