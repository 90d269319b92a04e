"""Conversions to RGB with the kernels in `depth/kernels/decode.cu`. None copies to the host or waits."""

from typing import Any

import cupy
import numpy as np

from depth.cameras.encodings import Bayer, Interleaved, Layout, Yuv420, Yuv422
from depth.kernels import int32, kernel


class GpuConverter:
    def __init__(self) -> None:
        self._from_interleaved = kernel(cupy, "decode.cu", "from_interleaved")
        self._from_bayer = kernel(cupy, "decode.cu", "from_bayer")
        self._from_yuv422 = kernel(cupy, "decode.cu", "from_yuv422")
        self._from_yuv420 = kernel(cupy, "decode.cu", "from_yuv420")

    def empty(self, shape: tuple[int, int, int]) -> Any:
        return cupy.empty(shape, np.uint8)

    def convert(self, data: Any, layout: Layout, out: Any) -> None:
        encoding, height, width, step, big_endian = layout
        match encoding:
            case Interleaved(sample_bytes, channels, rgb):
                launch, details = self._from_interleaved, int32(sample_bytes, big_endian, channels, *rgb)
            case Bayer(sample_bytes, red_row, red_column):
                launch, details = self._from_bayer, int32(sample_bytes, big_endian, red_row, red_column)
            case Yuv422(luma_at):
                launch, details = self._from_yuv422, int32(luma_at)
            case Yuv420(u_at):
                launch, details = self._from_yuv420, int32(layout.chroma_step, u_at)
        launch(height * width, data, *int32(height, width, step), *details, out)
