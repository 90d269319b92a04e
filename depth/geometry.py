"""Sizes and focal lengths: from the camera's image to the network's, and from raw depth to metres."""

import math
from typing import NamedTuple

PATCH_SIZE = 14
LONGEST_NETWORK_SIDE = 504
# The network answers as if every camera had this focal length, in pixels of its own input.
CANONICAL_FOCAL = 300.0


class Size(NamedTuple):
    height: int
    width: int


class Focal(NamedTuple):
    """Focal lengths in pixels of the camera's image."""

    x: float
    y: float


class ResizeStep(NamedTuple):
    size: Size
    cubic: bool  # otherwise by area


def _fit_longest_side(camera: Size) -> Size:
    scale = LONGEST_NETWORK_SIDE / max(camera)
    return Size(*(max(1, round(side * scale)) for side in camera))


def network_size(camera: Size) -> Size:
    """The official choice: longest side 504, then each side to the nearest whole patch, ties up."""
    patches = (max(1, (side + PATCH_SIZE // 2) // PATCH_SIZE) for side in _fit_longest_side(camera))
    return Size(*(count * PATCH_SIZE for count in patches))


def resize_steps(camera: Size) -> list[ResizeStep]:
    """The official route to the network's size: one or two resizes, cubic only where a side grows."""
    fitted, final = _fit_longest_side(camera), network_size(camera)
    steps = []
    current = camera
    for size in [final] if fitted in (camera, final) else [fitted, final]:
        steps.append(ResizeStep(size, cubic=size.height > current.height or size.width > current.width))
        current = size
    return steps


def metres_per_unit(focal: Focal, camera: Size, network: Size) -> float:
    """The factor from the network's raw depth to metres."""
    focal_x = focal.x * network.width / camera.width
    focal_y = focal.y * network.height / camera.height
    return (focal_x + focal_y) / 2 / CANONICAL_FOCAL


def focal_from_field_of_view(degrees: float, width: int) -> float:
    return width / 2 / math.tan(math.radians(degrees) / 2)
