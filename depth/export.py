"""Saves a model as an ONNX file."""

from pathlib import Path

from depth.engines.base import check_precision
from depth.engines.sources import Weights, check_size, is_network_file
from depth.errors import DepthError
from depth.geometry import Size
from rosbuf._support.atomic_file import atomic_file
from rosbuf._support.extras import require


def export_onnx(model_name: str, size: Size, precision: str, path: Path) -> None:
    check_precision(precision)
    check_size(size)
    if is_network_file(model_name):
        raise DepthError(f"{model_name} is already exported; give the weights that it was made from")
    if path.suffix.lower() != ".onnx":  # the node goes by the ending, and weights must not be overwritten
        raise DepthError(f"cannot write {path}: the name must end in .onnx")
    require("onnx", "depth")
    try:
        with atomic_file(path) as file:  # opened before the slow part, to fail early
            file.write(Weights(model_name).graph(size, precision))
    except OSError as error:
        raise DepthError(f"cannot write {path}: {error.strerror}; choose another file") from error
