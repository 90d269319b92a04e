"""Pre- and post-processing with the kernels in `depth/kernels`. No step allocates, copies or waits."""

import cupy
import numpy as np

from depth.engines.base import Array
from depth.geometry import Size, network_size, resize_steps
from depth.kernels import THREADS_PER_BLOCK, int32, kernel
from depth.processing.base import DEVIATION, MEAN, RED_CHANNEL, SKY_PERCENTILE, SkyFill

# Each block of `count_digits` ends by adding its histogram to the shared one, so blocks should be few.
_PIXELS_PER_COUNTING_THREAD = 4
_DIGIT_SHIFTS = (24, 16, 8, 0)
_SELECTION_WORDS = 256 + 2  # sizeof(Selection) / 4
_NORMALISATION = tuple(np.float32(value) for value in (*MEAN, *DEVIATION))


class GpuProcessor:
    def __init__(self, camera: Size) -> None:
        self._resize_to_bytes = kernel(cupy, "preprocess.cu", "resize_to_bytes")
        self._resize_to_input = kernel(cupy, "preprocess.cu", "resize_to_input")
        self._count_digits = kernel(cupy, "postprocess.cu", "count_digits")
        self._pick_digit = kernel(cupy, "postprocess.cu", "pick_digit")
        self._fill_sky = kernel(cupy, "postprocess.cu", "fill_sky")
        self._enlarge = kernel(cupy, "postprocess.cu", "enlarge")

        *first_steps, self._last_step = resize_steps(camera)
        # The official code rounds to bytes between its two resizes, so we do too.
        self._first_steps = [(step, cupy.empty((*step.size, 3), np.uint8)) for step in first_steps]
        self._metres = cupy.empty(network_size(camera), np.float32)
        self._selection = cupy.zeros(_SELECTION_WORDS, np.uint32)

    def preprocess(self, pixels: Array, encoding: str, out: Array) -> None:
        for (size, cubic), resized in self._first_steps:
            layout = int32(*pixels.shape[:2], pixels.strides[0], *size, cubic)
            self._resize_to_bytes(size.height * size.width, pixels, *layout, resized)
            pixels = resized
        size, cubic = self._last_step
        layout = int32(*pixels.shape[:2], pixels.strides[0], *size, cubic, RED_CHANNEL[encoding])
        self._resize_to_input(size.height * size.width, pixels, *layout, *_NORMALISATION, out)

    def postprocess(self, raw: Array, sky: Array, metres_per_unit: float, fill: SkyFill, out: Array) -> None:
        frame = raw, sky, np.int32(raw.size), np.float32(metres_per_unit), np.float32(fill.threshold)
        for shift in int32(*_DIGIT_SHIFTS):
            self._count_digits(raw.size // _PIXELS_PER_COUNTING_THREAD, *frame, shift, self._selection)
            self._pick_digit(THREADS_PER_BLOCK, shift, np.int32(SKY_PERCENTILE), self._selection)
        self._fill_sky(raw.size, *frame, np.float32(fill.cap), self._selection, self._metres)
        self._enlarge(out.size, self._metres, *int32(*raw.shape, *out.shape), out)
