"""What every engine offers."""

from typing import Any, ClassVar, Protocol, TypeAlias

from depth.geometry import Size
from depth.network.architecture import Tensors

# A CuPy array where the engine is on the GPU, otherwise a NumPy array.
Array: TypeAlias = Any


class Engine(Protocol):
    """The network at one input size. On the GPU, its work is queued on the current stream."""

    name: ClassVar[str]
    on_gpu: ClassVar[bool]

    image: Array
    """The input, which the caller fills: normalised RGB, contiguous float32 [3, height, width]."""

    def __init__(self, tensors: Tensors, size: Size) -> None: ...

    def infer(self) -> tuple[Array, Array]:
        """Raw depth and sky score of `image`: contiguous float32 [height, width], until the next call."""
