"""What the CPU and the GPU implementation have in common."""

from dataclasses import dataclass
from typing import Protocol

from depth.engines.base import Array
from depth.geometry import Size

# The encodings that can be read, and where each keeps red. Blue is at the other end.
RED_CHANNEL = {"rgb8": 0, "bgr8": 2}
# ImageNet's statistics, for R, G and B between 0 and 1.
MEAN = (0.485, 0.456, 0.406)
DEVIATION = (0.229, 0.224, 0.225)
SKY_PERCENTILE = 99


@dataclass(frozen=True)
class SkyFill:
    """A pixel whose score reaches `threshold` is sky, and gets the far ground's depth up to `cap` metres."""

    threshold: float = 0.3
    cap: float = 200.0


class Processor(Protocol):
    """Both ends of the network for one camera size. On the GPU, work is queued on the current stream."""

    def __init__(self, camera: Size) -> None: ...

    def preprocess(self, pixels: Array, encoding: str, out: Array) -> None:
        """Resize and normalise uint8 [height, width, 3], whose rows may be padded, into an engine's input."""

    def postprocess(self, raw: Array, sky: Array, metres_per_unit: float, fill: SkyFill, out: Array) -> None:
        """Write metres at camera size into `out`, which is contiguous float32.

        Depth that is not finite and positive becomes NaN. Of the n other pixels that are not sky, the one
        of rank floor(0.99 (n - 1)) gives the sky its depth; if n is 0, the sky keeps the network's.
        The enlargement is bilinear: a cubic one would ring at the skyline, down to negative depths.
        """
