"""Saves a model as an ONNX file."""

import os
from pathlib import Path

import rosbuf
from depth.errors import DepthError
from depth.geometry import PATCH_SIZE, Size
from depth.weights import load_model

PRECISIONS = {"fp32": "float32", "fp16": "float16"}
# Four times the usual side. The position table grows with the area, and an ONNX file holds 2 GiB.
_LONGEST_SIDE = 2016


def export_onnx(model_name: str, size: Size, precision: str, path: Path) -> None:
    if precision not in PRECISIONS:
        raise DepthError(f"no precision '{precision}': choose {' or '.join(PRECISIONS)}")
    if max(size) > _LONGEST_SIDE:
        raise DepthError(f"height and width can be at most {_LONGEST_SIDE}; give a smaller --size")
    if any(side <= 0 or side % PATCH_SIZE for side in size):
        nearest = "x".join(str(max(1, round(side / PATCH_SIZE)) * PATCH_SIZE) for side in size)
        raise DepthError(f"height and width must be positive multiples of {PATCH_SIZE}; try {nearest}")
    rosbuf.require("onnx", "depth")
    from depth.network.onnx_graph import build_onnx

    # Opened before the slow part, to fail early; renamed after it, so that `path` is never half a model.
    partial = path.parent / f".{path.name}.{os.getpid()}.partial"
    try:
        file = partial.open("wb")
        try:
            with file:
                graph = build_onnx(load_model(model_name).tensors, size, PRECISIONS[precision])
                file.write(graph.SerializeToString())
            partial.replace(path)
        finally:
            partial.unlink(missing_ok=True)
    except OSError as error:
        raise DepthError(f"cannot write {path}: {error.strerror}; choose another file") from error
