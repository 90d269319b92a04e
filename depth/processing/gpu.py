"""Pre- and post-processing with the kernels in `depth/kernels`. No step allocates, copies or waits."""

from collections.abc import Callable
from functools import cache
from importlib import resources

import cupy
import numpy as np

from depth.engines.base import Array
from depth.geometry import Size, network_size, resize_steps
from depth.processing.base import DEVIATION, MEAN, RED_CHANNEL, SKY_PERCENTILE, SkyFill

_THREADS_PER_BLOCK = 256
# Each block of `count_digits` ends by adding its histogram to the shared one, so blocks should be few.
_PIXELS_PER_COUNTING_THREAD = 4
_DIGIT_SHIFTS = (24, 16, 8, 0)
_SELECTION_WORDS = 256 + 2  # sizeof(Selection) / 4
_NORMALISATION = tuple(np.float32(value) for value in (*MEAN, *DEVIATION))


@cache
def _module(file: str) -> Array:
    return cupy.RawModule(code=(resources.files("depth") / "kernels" / file).read_text())


def _kernel(file: str, name: str) -> Callable[..., None]:
    """A launcher that takes the number of threads, then the kernel's arguments."""
    function = _module(file).get_function(name)

    def launch(threads: int, *arguments: object) -> None:
        function((-(-threads // _THREADS_PER_BLOCK),), (_THREADS_PER_BLOCK,), arguments)

    return launch


def _int32(*values: int) -> list[np.int32]:
    return [np.int32(value) for value in values]


class GpuProcessor:
    def __init__(self, camera: Size) -> None:
        self._resize_to_bytes = _kernel("preprocess.cu", "resize_to_bytes")
        self._resize_to_input = _kernel("preprocess.cu", "resize_to_input")
        self._count_digits = _kernel("postprocess.cu", "count_digits")
        self._pick_digit = _kernel("postprocess.cu", "pick_digit")
        self._fill_sky = _kernel("postprocess.cu", "fill_sky")
        self._enlarge = _kernel("postprocess.cu", "enlarge")

        *first_steps, self._last_step = resize_steps(camera)
        # The official code rounds to bytes between its two resizes, so we do too.
        self._first_steps = [(step, cupy.empty((*step.size, 3), np.uint8)) for step in first_steps]
        self._metres = cupy.empty(network_size(camera), np.float32)
        self._selection = cupy.zeros(_SELECTION_WORDS, np.uint32)

    def preprocess(self, pixels: Array, encoding: str, out: Array) -> None:
        for (size, cubic), resized in self._first_steps:
            layout = _int32(*pixels.shape[:2], pixels.strides[0], *size, cubic)
            self._resize_to_bytes(size.height * size.width, pixels, *layout, resized)
            pixels = resized
        size, cubic = self._last_step
        layout = _int32(*pixels.shape[:2], pixels.strides[0], *size, cubic, RED_CHANNEL[encoding])
        self._resize_to_input(size.height * size.width, pixels, *layout, *_NORMALISATION, out)

    def postprocess(self, raw: Array, sky: Array, metres_per_unit: float, fill: SkyFill, out: Array) -> None:
        frame = raw, sky, np.int32(raw.size), np.float32(metres_per_unit), np.float32(fill.threshold)
        for shift in _int32(*_DIGIT_SHIFTS):
            self._count_digits(raw.size // _PIXELS_PER_COUNTING_THREAD, *frame, shift, self._selection)
            self._pick_digit(_THREADS_PER_BLOCK, shift, np.int32(SKY_PERCENTILE), self._selection)
        self._fill_sky(raw.size, *frame, np.float32(fill.cap), self._selection, self._metres)
        self._enlarge(out.size, self._metres, *_int32(*raw.shape, *out.shape), out)
