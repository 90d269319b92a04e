"""From an Image in any supported encoding to three bytes a pixel, where the image already is."""

from typing import Any, Protocol

import rosbuf
from depth.cameras.encodings import ENCODINGS, Layout, layout_of
from rosbuf._support.extras import require
from rosbuf.msg import Image

_READ_IN_PLACE = {ENCODINGS[order]: order for order in ("rgb8", "bgr8")}


class Converter(Protocol):
    def empty(self, shape: tuple[int, int, int]) -> Any: ...

    def convert(self, data: Any, layout: Layout, out: Any) -> None:
        """Write the flat bytes `data` as RGB into `out`, which is packed uint8 [height, width, 3]."""


class Decoder:
    """Serves one stream at a time, since all its conversions share an array."""

    def __init__(self, on_gpu: bool) -> None:
        self._converter = _converter(on_gpu)
        self._scratch: Any = None

    def decode(self, image: Image, source: rosbuf.ReadHandle) -> tuple[Any, str]:
        """uint8 [height, width, 3], whose rows may be padded, and its order: "rgb8" or "bgr8".

        Call it inside `with source:`. The pixels hold until that block ends or the next call. On the GPU
        this only queues work on the current stream.
        """
        layout = layout_of(image)
        if order := _READ_IN_PLACE.get(layout.encoding):
            return source.image(image), order
        shape = layout.height, layout.width, 3
        if self._scratch is None or self._scratch.shape != shape:
            self._scratch = self._converter.empty(shape)
        self._converter.convert(source.array(), layout, self._scratch)
        return self._scratch, "rgb8"


def _converter(on_gpu: bool) -> Converter:
    if on_gpu:
        from depth.cameras.gpu import GpuConverter

        return GpuConverter()
    require("cv2", "opencv")
    from depth.cameras.cpu import CpuConverter

    return CpuConverter()
