"""From the names that a user gives to the network's source."""

import os
from pathlib import Path

from depth.engines.sources import GraphSource, PlanFile, Weights
from depth.errors import DepthError
from rosbuf._support.extras import require

_PLAN_SUFFIXES = (".engine", ".plan", ".trt")


def is_network_file(name: str) -> bool:
    """Whether a model's name is that of a finished graph or engine, and not of weights."""
    return name.lower().endswith((".onnx", *_PLAN_SUFFIXES))


def open_network(model: str, onnx_path: str) -> GraphSource | PlanFile:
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
