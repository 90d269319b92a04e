"""PyTorch on the GPU, in half precision, replayed as one CUDA graph."""

from typing import ClassVar

import cupy
import torch

from depth.engines.base import Array
from depth.geometry import Size
from depth.network.architecture import Architecture, Tensors
from depth.network.folding import fold_weights
from depth.network.forward import forward
from depth.network.fused_operations import FusedOperations


class TorchEngine:
    name: ClassVar[str] = "torch"
    on_gpu: ClassVar[bool] = True

    def __init__(self, tensors: Tensors, size: Size) -> None:
        architecture = Architecture.of(tensors)
        # The graph holds only the weights' addresses, so they are kept alive here.
        self._operations = FusedOperations(fold_weights(tensors, size))
        image = torch.zeros((1, 3, *size), device="cuda")
        self._graph = torch.cuda.CUDAGraph()

        capture_stream = torch.cuda.Stream()  # type: ignore[no-untyped-call]
        capture_stream.wait_stream(torch.cuda.current_stream())
        with torch.no_grad(), torch.backends.cudnn.flags(enabled=True, benchmark=True):
            # A first pass lets cuDNN time its algorithms, which it cannot do during capture.
            with torch.cuda.stream(capture_stream):
                forward(self._operations, architecture, image, size)
            # In the default mode, a CUDA call from one of rosbuf's threads would spoil the capture.
            with torch.cuda.graph(self._graph, stream=capture_stream, capture_error_mode="thread_local"):
                depth, sky = forward(self._operations, architecture, image, size)

        self.image = cupy.from_dlpack(image[0])
        self._outputs = cupy.from_dlpack(depth[0, 0]), cupy.from_dlpack(sky[0, 0])

    def infer(self) -> tuple[Array, Array]:
        self._graph.replay()
        return self._outputs
