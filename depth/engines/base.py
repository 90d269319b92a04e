"""What every engine offers."""

import gc
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, Protocol, TypeAlias

from depth.errors import DepthError

# A CuPy array where the engine is on the GPU, otherwise a NumPy array.
Array: TypeAlias = Any

# The name that NumPy and PyTorch give each.
PRECISIONS = {"fp32": "float32", "fp16": "float16"}


class Engine(Protocol):
    """The network at one input size. On the GPU, its work is queued on the current stream."""

    name: str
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


@contextmanager
def garbage_collection_paused() -> Iterator[None]:
    """For a graph's capture, which an old engine would spoil by freeing its memory."""
    enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if enabled:
            gc.enable()


def import_cupy() -> Any:
    try:
        import cupy
    except ImportError as error:
        raise DepthError(
            f"CuPy cannot be imported ({error}); install rosbuf's cuda13 or cuda12 extra, "
            "by the CUDA version that nvidia-smi shows"
        ) from error
    return cupy
