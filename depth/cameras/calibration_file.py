"""A calibration in YAML: from the ROS calibration tool, OpenCV's FileStorage or `ros2 topic echo`."""

import os
import re
from pathlib import Path
from typing import Any

import numpy as np

from depth.cameras.calibration import intrinsics_of
from depth.errors import DepthError, UnusableFrameError
from rosbuf._support.text import read_text
from rosbuf.msg import CameraInfo, Image, RegionOfInterest

MAX_FILE_BYTES = 2**18
MAX_NESTING = 32
_MAX_MATRIX_VALUES = 64
# A file's names for CameraInfo's fields. The fields' own names are read too.
_FIELDS = {
    "image_width": "width",
    "image_height": "height",
    "camera_matrix": "k",
    "distortion_coefficients": "d",
    "rectification_matrix": "r",
    "projection_matrix": "p",
}
_MATRIX_SIZES = {"k": 9, "r": 9, "p": 12, "d": None}
_NUMBER = re.compile(r"[-+]?(([0-9]+(\.[0-9]*)?|\.[0-9]+)(e[-+]?[0-9]+)?|\.?(inf|nan))", re.IGNORECASE)
_EXPECTED = "give the YAML that the ROS calibration tool writes (ost.yaml in calibrationdata.tar.gz)"


def load_camera_info(path: str | os.PathLike[str]) -> CameraInfo:
    """Raises DepthError, naming the file, unless it holds a calibration that gives metres."""
    file = _CalibrationFile(Path(os.path.expanduser(path)))
    info = file.camera_info()
    try:
        intrinsics_of(info, Image(height=info.height, width=info.width))
    except UnusableFrameError as error:
        raise DepthError(f"{file.path}: {error}") from None
    return info


class _CalibrationFile:
    """Works on YAML's node tree, which knows its lines and passes over OpenCV's tags."""

    def __init__(self, path: Path) -> None:
        self.path = path

    def camera_info(self) -> CameraInfo:
        entries = self._entries(self._first_document(self._text()))
        if not entries.keys() & {"k", "p"}:
            raise DepthError(f"{self.path} has no camera_matrix; {_EXPECTED}")
        counts: dict[str, Any] = self._counts(entries, "width", "height", "binning_x", "binning_y")
        if not (counts.get("width") and counts.get("height")):
            raise DepthError(f"{self.path} gives no image_width and image_height; add the calibrated size")
        region = self._counts(self._entries(entries.get("roi")), "x_offset", "y_offset", "width", "height")
        matrices = {name: self._matrix(entries[name], name) for name in _MATRIX_SIZES if name in entries}
        model = entries.get("distortion_model")
        return CameraInfo(
            distortion_model=model.value if model is not None and model.id == "scalar" else "plumb_bob",
            roi=RegionOfInterest(**region, do_rectify=False),
            **counts,
            **matrices,
        )

    def _text(self) -> str:
        text = read_text(self.path, MAX_FILE_BYTES, DepthError, _EXPECTED).expandtabs(2).rstrip("\x1a\0")
        return re.sub(r"(?m)^%YAML.*", "", text)  # OpenCV's `%YAML:1.0` is not YAML

    def _first_document(self, text: str) -> Any:
        from ruamel.yaml import YAML  # slow to import, and the node has no need of it
        from ruamel.yaml.error import YAMLError
        from ruamel.yaml.events import CollectionEndEvent, CollectionStartEvent

        try:
            depth = 0
            for event in YAML(typ="safe", pure=True).parse(text):
                depth += isinstance(event, CollectionStartEvent) - isinstance(event, CollectionEndEvent)
                if depth > MAX_NESTING:
                    raise self._error(event, f"it nests over {MAX_NESTING} deep; {_EXPECTED}")
            documents = YAML(typ="safe", pure=True).compose_all(text)
            return next((document for document in documents if document.id == "mapping"), None)
        except YAMLError as error:
            mark = getattr(error, "problem_mark", None)
            place = f", line {mark.line + 1}" if mark else ""
            problem = getattr(error, "problem", None) or "it is not text"
            raise DepthError(f"{self.path}{place}: not valid YAML ({problem}); {_EXPECTED}") from None

    def _entries(self, mapping: Any) -> dict[str, Any]:
        entries: dict[str, Any] = {}
        for key, value in mapping.value if mapping is not None and mapping.id == "mapping" else ():
            if key.id == "scalar":
                name = _FIELDS.get(key.value.lower(), key.value.lower())
                if name in entries:
                    raise self._error(key, f"{key.value[:40]!r} is given twice; keep one")
                entries[name] = value
        return entries

    def _counts(self, entries: dict[str, Any], *names: str) -> dict[str, int]:
        counts = {name: self._number(entries[name]) for name in names if name in entries}
        for name, count in counts.items():
            if not (count.is_integer() and 0 <= count < 2**32):
                raise self._error(
                    entries[name], f"the {name} must be a whole number of pixels, not {count:g}"
                )
        return {name: int(count) for name, count in counts.items()}

    def _matrix(self, node: Any, name: str) -> Any:
        """From `data:` under it, a flat list or a list of rows."""
        node = self._entries(node).get("data", node)
        label = next(label for label, field in _FIELDS.items() if field == name)
        if node.id != "sequence":
            raise self._error(node, f"{label} needs its numbers as a list, such as `data: [1.5, 0, 2]`")
        rows = [row.value if row.id == "sequence" else [row] for row in node.value]
        count, expected = sum(map(len, rows)), _MATRIX_SIZES[name]
        if count > _MAX_MATRIX_VALUES or expected not in (None, count):
            raise self._error(
                node,
                f"{label} has {count} numbers, not {expected or f'at most {_MAX_MATRIX_VALUES}'}; "
                "write them row by row, with decimal points and commas between them",
            )
        return np.array([self._number(item) for row in rows for item in row], np.float64)

    def _number(self, node: Any) -> float:
        if node.id != "scalar" or not _NUMBER.fullmatch(node.value.strip()):
            found = repr(node.value[:40]) if node.id == "scalar" else f"a {node.id}"
            raise self._error(node, f"expected a number such as 525.5, not {found}")
        return float(re.sub(r"\.(?=[in])", "", node.value.lower()))

    def _error(self, node: Any, problem: str) -> DepthError:
        return DepthError(f"{self.path}, line {node.start_mark.line + 1}: {problem}")
