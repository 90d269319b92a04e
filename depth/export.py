"""Saves a model as an ONNX file."""

import os
from pathlib import Path

from depth.engines.base import check_precision
from depth.engines.opening import is_network_file
from depth.engines.sources import Weights
from depth.errors import DepthError
from depth.geometry import Size, check_network_size
from rosbuf._support.atomic_file import atomic_file
from rosbuf._support.extras import require


def export_onnx(model_name: str, size: Size, precision: str, path: Path, overwrite: bool = False) -> None:
    check_precision(precision)
    check_network_size(size)
    if is_network_file(model_name):
        raise DepthError(f"{model_name} is already exported; give the weights that it was made from")
    if path.suffix.lower() != ".onnx":  # the node goes by the ending, and weights must not be overwritten
        raise DepthError(f"cannot write {path}: the name must end in .onnx")
    if os.path.lexists(path) and not overwrite:
        raise DepthError(f"{path} exists; choose another file, or add --overwrite to replace it")
    require("onnx", "depth")
    try:
        with atomic_file(path) as file:  # opened before the slow part, to fail early
            file.write(Weights(model_name).graph(size, precision))
    except OSError as error:
        raise DepthError(f"cannot write {path}: {error.strerror}; choose another file") from error
