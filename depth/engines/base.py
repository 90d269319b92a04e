"""What every engine offers."""

from typing import Protocol

from depth.arrays import Array
from depth.errors import DepthError

# The name that NumPy and PyTorch give each.
PRECISIONS = {"fp32": "float32", "fp16": "float16"}


class Engine(Protocol):
    """The network at one input size. On the GPU, its work is queued on the current stream."""

    on_gpu: bool

    description: str
    """The library, its version and the precision."""

    image: Array
    """The input, which the caller fills: normalised RGB, contiguous float32 [3, height, width]."""

    def infer(self) -> tuple[Array, Array]:
        """Raw depth and sky score of `image`: contiguous float32 [height, width], until the next call.

        A network with no sky output scores zero everywhere.
        """


class Log(Protocol):
    def info(self, message: str, /) -> object: ...

    def warning(self, message: str, /) -> object: ...


def check_precision(precision: str) -> None:
    if precision not in PRECISIONS:
        raise DepthError(f"no precision '{precision}': choose {' or '.join(PRECISIONS)}")
