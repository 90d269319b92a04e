"""From a CameraInfo, as drivers really fill it in, to the intrinsics of the image that came with it."""

import math
from collections.abc import Callable
from typing import NamedTuple

from depth.cameras.encodings import check_sides
from depth.errors import UnusableFrameError
from rosbuf.msg import CameraInfo, Image

# As a share of the longer side: a field of view of 169 degrees. Lengths in millimetres fall below it.
_SHORTEST_FOCAL = 1 / 20
_LONGEST_FOCAL_PX = 1e6
_GREATEST_PIXEL_ASPECT = 4
# No lens has its axis this far from the middle, as a share of each side, in both directions at once.
_OFF_CENTRE = 0.15
_SHAPE_TOLERANCE = 0.01


class Intrinsics(NamedTuple):
    """A pinhole camera in pixels, with (0, 0) at the centre of the first pixel."""

    fx: float
    fy: float
    cx: float
    cy: float


class _Window(NamedTuple):
    """A part of the calibrated frame."""

    width: int
    height: int
    x: int = 0
    y: int = 0

    def __str__(self) -> str:
        return f"{self.width}x{self.height}"


def is_rectified(topic: str) -> bool:
    """Whether an image topic has a name such as `image_rect_color`. The messages themselves do not tell."""
    for part in reversed(topic.lower().split("/")):
        words = set(part.split("_"))
        if words & {"rect", "rectified"}:
            return True
        if "raw" in words:
            break
    return False


def intrinsics_of(
    info: CameraInfo, image: Image, *, rectified: bool = False, warn: Callable[[str], object] = lambda _: None
) -> Intrinsics:
    """In pixels of `image`. Raises UnusableFrameError where depth would be in something other than metres.

    `warn` is told what was assumed when the two messages disagree.
    """
    check_sides(image.height, image.width)
    stated = _stated_intrinsics(info, rectified)
    picture = _Window(int(image.width), int(image.height))
    binning = max(int(info.binning_x), 1), max(int(info.binning_y), 1)
    frame = _Window(int(info.width), int(info.height))
    region = _Window(*map(int, (info.roi.width, info.roi.height, info.roi.x_offset, info.roi.y_offset)))
    has_region = bool(region.width and region.height)

    if not (frame.width and frame.height):
        if has_region:  # the frame's size is unknown, so nothing can be said against the principal point
            _check_focal(stated, region)
            return _seen_through(stated, region, _scale(region, binning, picture, warn))
        frame = _Window(picture.width * binning[0], picture.height * binning[1])

    if frame != picture and not _fits(stated, frame) and _is_centred(stated, picture):
        # Calibrated on binned or resized images, while the driver fills in the sensor's size.
        _check_focal(stated, picture)
        warn(f"CameraInfo says {frame}, but its matrix is centred on the {picture} image; using it as it is")
        return stated

    _check_focal(stated, frame)
    if not _fits(stated, frame):
        raise UnusableFrameError(
            f"CameraInfo has its principal point at ({stated.cx:g}, {stated.cy:g}), far from the middle of "
            f"{frame}; calibrate at this resolution, or give the calibrated size, and any crop as roi"
        )
    if not has_region or frame == picture:
        region = frame
    elif region.x + region.width > frame.width or region.y + region.height > frame.height:
        raise UnusableFrameError(
            f"CameraInfo's roi, {region} at ({region.x}, {region.y}), is not inside its {frame} frame; "
            "give both in unbinned pixels of the whole sensor"
        )
    return _seen_through(stated, region, _scale(region, binning, picture, warn))


def _stated_intrinsics(info: CameraInfo, rectified: bool) -> Intrinsics:
    """K describes the raw image and P the rectified one. Some drivers fill in only one of them."""
    k = Intrinsics(*(float(info.k[index]) for index in (0, 4, 2, 5)))
    p = Intrinsics(*(float(info.p[index]) for index in (0, 5, 2, 6)))
    first, second = (p, k) if rectified else (k, p)
    stated = second if _is_placeholder(first) and not _is_placeholder(second) else first
    if _is_placeholder(stated) or not all(math.isfinite(length) and length > 0 for length in stated[:2]):
        raise UnusableFrameError(
            f"CameraInfo has fx = {stated.fx} and fy = {stated.fy}, which give no scale; calibrate the camera"
        )
    if not (math.isfinite(stated.cx) and math.isfinite(stated.cy)):
        raise UnusableFrameError(
            f"CameraInfo has cx = {stated.cx} and cy = {stated.cy}; calibrate the camera"
        )
    return stated


def _is_placeholder(stated: Intrinsics) -> bool:
    return stated[:2] in ((0, 0), (1, 1))


def _check_focal(stated: Intrinsics, frame: _Window) -> None:
    shorter, longer = sorted(stated[:2])
    shortest = _SHORTEST_FOCAL * max(frame.width, frame.height)
    if shorter < shortest or longer > min(_LONGEST_FOCAL_PX, _GREATEST_PIXEL_ASPECT * shorter):
        raise UnusableFrameError(
            f"CameraInfo has fx = {stated.fx} and fy = {stated.fy}, which no {frame} camera has; "
            "calibrate the camera, and give focal lengths in pixels"
        )


def _off_centre(stated: Intrinsics, frame: _Window) -> tuple[float, float]:
    return (stated.cx + 0.5) / frame.width - 0.5, (stated.cy + 0.5) / frame.height - 0.5


def _is_centred(stated: Intrinsics, frame: _Window) -> bool:
    return max(map(abs, _off_centre(stated, frame))) <= _OFF_CENTRE


def _fits(stated: Intrinsics, frame: _Window) -> bool:
    """Cutting off the sky or a side moves the principal point one way. Another resolution moves it both."""
    least, most = sorted(_off_centre(stated, frame))
    return -1.5 <= least <= _OFF_CENTRE and -_OFF_CENTRE <= most <= 1.5


def _scale(
    region: _Window, binning: tuple[int, int], picture: _Window, warn: Callable[[str], object]
) -> tuple[float, float]:
    binned_width, binned_height = region.width / binning[0], region.height / binning[1]
    if abs(binned_width - picture.width) < 1 and abs(binned_height - picture.height) < 1:
        return 1 / binning[0], 1 / binning[1]
    if region[:2] == picture[:2]:  # calibrated with the binning already on
        return 1, 1
    across, down = picture.width / region.width, picture.height / region.height
    binned = f" binned {binning[0]}x{binning[1]}" if binning != (1, 1) else ""
    mismatch = f"CameraInfo is for {region}{binned} but the image is {picture}"
    if not math.isclose(across * binning[0], down * binning[1], rel_tol=_SHAPE_TOLERANCE):
        raise UnusableFrameError(f"{mismatch}, another shape; publish the calibration for the image's size")
    warn(f"{mismatch}; taking it as resized. If it is cropped, depth is wrong: calibrate at its size")
    return across, down


def _seen_through(stated: Intrinsics, region: _Window, scale: tuple[float, float]) -> Intrinsics:
    across, down = scale
    return Intrinsics(
        fx=stated.fx * across,
        fy=stated.fy * down,
        cx=(stated.cx - region.x) * across + (across - 1) / 2,
        cy=(stated.cy - region.y) * down + (down - 1) / 2,
    )
