"""ONNX Runtime on the CPU, in float32."""

from typing import ClassVar

import numpy as np
import onnxruntime

from depth.geometry import Size
from depth.network.architecture import Floats, Tensors
from depth.network.onnx_graph import build_onnx


class OnnxRuntimeEngine:
    name: ClassVar[str] = "onnxruntime"
    on_gpu: ClassVar[bool] = False

    def __init__(self, tensors: Tensors, size: Size) -> None:
        options = onnxruntime.SessionOptions()
        # Spinning between frames would take the cores from the camera and the subscribers.
        options.add_session_config_entry("session.intra_op.allow_spinning", "0")
        self._session = onnxruntime.InferenceSession(
            build_onnx(tensors, size).SerializeToString(), options, providers=["CPUExecutionProvider"]
        )
        self.image = np.zeros((3, *size), np.float32)

    def infer(self) -> tuple[Floats, Floats]:
        depth, sky = self._session.run(["depth", "sky"], {"image": self.image[None]})
        return depth[0, 0], sky[0, 0]
