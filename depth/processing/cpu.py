"""Pre- and post-processing with NumPy and OpenCV."""

import cv2
import numpy as np

from depth.engines.base import Array
from depth.geometry import Size, resize_steps
from depth.processing.base import DEVIATION, MEAN, RED_CHANNEL, SKY_PERCENTILE, SkyFill


class CpuProcessor:
    def __init__(self, camera: Size) -> None:
        self._camera = camera
        self._steps = resize_steps(camera)

    def preprocess(self, pixels: Array, encoding: str, out: Array) -> None:
        for size, cubic in self._steps:
            interpolation = cv2.INTER_CUBIC if cubic else cv2.INTER_AREA
            pixels = cv2.resize(pixels, (size.width, size.height), interpolation=interpolation)
        red = RED_CHANNEL[encoding]
        for plane, channel in enumerate((red, 1, 2 - red)):
            out[plane] = (pixels[..., channel] / np.float32(255) - MEAN[plane]) / DEVIATION[plane]

    def postprocess(self, raw: Array, sky: Array, metres_per_unit: float, fill: SkyFill, out: Array) -> None:
        with np.errstate(over="ignore"):
            metres = raw * np.float32(metres_per_unit)
        valid = np.isfinite(metres) & (metres > 0)
        metres[~valid] = np.nan
        is_sky = sky >= np.float32(fill.threshold)
        ground = metres[valid & ~is_sky]
        if ground.size:
            rank = (ground.size - 1) * SKY_PERCENTILE // 100
            metres[is_sky] = min(np.partition(ground, rank)[rank], fill.cap)
        cv2.resize(metres, (self._camera.width, self._camera.height), dst=out, interpolation=cv2.INTER_LINEAR)
