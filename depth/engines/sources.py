"""Where a network comes from: weights for our own description of it, an ONNX file or a built engine."""

import hashlib
import os
from concurrent.futures import ThreadPoolExecutor
from functools import cached_property
from pathlib import Path
from typing import Protocol, TypeAlias

import numpy as np

from depth.engines.base import PRECISIONS
from depth.errors import DepthError
from depth.geometry import LONGEST_NETWORK_SIDE, NETWORK_SIDE_LIMIT, PATCH_SIZE, Size
from depth.weights import load_model
from rosbuf._support.extras import require

# A key in the metadata of an ONNX file that was exported from seeded weights.
UNTRAINED_MARK = "rosbuf.untrained"

_PLAN_SUFFIXES = (".engine", ".plan", ".trt")


class GraphSource(Protocol):
    """A network that engines can be built from."""

    name: str
    trained: bool
    longest_side: int
    fixed_size: Size | None

    @property
    def digest(self) -> str:
        """Differs if any weight does."""

    def graph(self, size: Size, precision: str) -> bytes:
        """Self-contained ONNX with one input, of a fixed shape, and no outputs but depth and sky."""


class Weights:
    def __init__(self, model_name: str) -> None:
        model = load_model(model_name)
        self.name, self.trained, self.longest_side = model.name, model.trained, model.longest_side
        self.fixed_size: Size | None = None
        self.tensors = model.tensors

    @cached_property
    def digest(self) -> str:
        def describe(name: str) -> str:
            tensor = np.ascontiguousarray(self.tensors[name])
            return f"{name} {tensor.shape} {hashlib.sha256(tensor.data).hexdigest()}\n"

        with ThreadPoolExecutor() as pool:  # hashlib lets go of the GIL
            return hashlib.sha256("".join(pool.map(describe, sorted(self.tensors))).encode()).hexdigest()

    def graph(self, size: Size, precision: str) -> bytes:
        require("onnx", "depth")
        from depth.network.onnx_graph import build_onnx

        model = build_onnx(self.tensors, size, PRECISIONS[precision])
        if not self.trained:
            model.metadata_props.add(key=UNTRAINED_MARK, value="true")
        content: bytes = model.SerializeToString()
        return content


class PlanFile:
    """A TensorRT engine that was built elsewhere. It is run as it is."""

    trained = True
    longest_side = LONGEST_NETWORK_SIDE

    def __init__(self, path: Path) -> None:
        self.name = str(path)
        self.fixed_size: Size | None = None  # known once TensorRT has loaded it
        self._path = path

    def read(self) -> bytes:
        try:
            return self._path.read_bytes()
        except OSError as error:
            raise DepthError(f"cannot read {self.name}: {error.strerror}") from error


Source: TypeAlias = GraphSource | PlanFile


def is_network_file(name: str) -> bool:
    """Whether a model's name is that of a finished graph or engine, and not of weights."""
    return name.lower().endswith((".onnx", *_PLAN_SUFFIXES))


def open_network(model: str, onnx_path: str) -> Source:
    if not (onnx_path or is_network_file(model)):
        return Weights(model)
    path = Path(os.path.expanduser(onnx_path or model))
    if not os.path.isfile(path):
        absent = f"there is no file {os.path.abspath(path)}; name an .onnx or .engine file"
        raise DepthError(
            f"onnx_path: {absent}, or leave it empty to use the weights of `model`" if onnx_path else absent
        )
    if path.suffix.lower() in _PLAN_SUFFIXES:
        return PlanFile(path)
    if path.suffix.lower() != ".onnx":
        raise DepthError(f"onnx_path: {path} ends in neither .onnx nor .engine; give weights as `model`")
    require("onnx", "depth")
    from depth.engines.onnx_file import OnnxFile

    return OnnxFile(path)


def check_size(size: Size) -> None:
    """Refuses a size that the network cannot be built at."""
    if max(size) > NETWORK_SIDE_LIMIT:
        raise DepthError(
            f"the network's height and width can be at most {NETWORK_SIDE_LIMIT}; give a smaller size"
        )
    if any(side <= 0 or side % PATCH_SIZE for side in size):
        nearest = "x".join(str(max(1, round(side / PATCH_SIZE)) * PATCH_SIZE) for side in size)
        raise DepthError(
            f"the network's height and width must be positive multiples of {PATCH_SIZE}; try {nearest}"
        )
