"""The PyTorch operations in half precision on the GPU, with our own kernels where those are faster."""

from collections.abc import Callable
from types import SimpleNamespace

import cupy
import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from depth.geometry import Size
from depth.kernels import int32, kernel
from depth.network.architecture import Tensors
from depth.network.torch_operations import TorchOperations

_GROUP = 8  # channels per thread


class FusedOperations(TorchOperations):
    def __init__(self, weights: Tensors) -> None:
        super().__init__(weights, "cuda", torch.float16)
        self._add_bias = kernel(cupy, "network.cu", "add_bias")
        self._resize = kernel(cupy, "network.cu", "resize")

    def conv(self, x: Tensor, layer: str, stride: int = 1, padding: int = 0, relu: bool = False) -> Tensor:
        weight, bias = self._layer(layer)
        if bias is None or len(bias) % _GROUP:
            return super().conv(x, layer, stride, padding, relu)
        y = functional.conv2d(x, weight, None, stride, padding).contiguous(memory_format=torch.channels_last)
        count = y.numel() // _GROUP
        _launch(self._add_bias, count, (y, bias), count, len(bias) // _GROUP, relu)
        return y

    def resize(self, x: Tensor, size: Size) -> Tensor:
        _, channels, height, width = x.shape
        if channels % _GROUP:
            return super().resize(x, size)
        x = x.contiguous(memory_format=torch.channels_last)
        y = torch.empty(
            (1, channels, *size), dtype=x.dtype, device=x.device, memory_format=torch.channels_last
        )
        _launch(self._resize, y.numel() // _GROUP, (x, y), channels // _GROUP, height, width, *size)
        return y


def _launch(launcher: Callable[..., None], threads: int, maps: tuple[Tensor, ...], *numbers: int) -> None:
    """On PyTorch's current stream, which may be capturing a graph."""
    handle = torch.cuda.current_stream().cuda_stream
    with cupy.cuda.Stream.from_external(SimpleNamespace(__cuda_stream__=lambda: (0, handle))):
        launcher(threads, *(np.uint64(each.data_ptr()) for each in maps), *int32(*numbers))
