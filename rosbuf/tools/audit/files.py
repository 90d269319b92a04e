"""Finds the Python files in the paths that were given."""

import os
import re
import stat
from collections.abc import Iterator
from pathlib import Path

from rosbuf.tools.audit.findings import Note
from rosbuf.tools.audit.report import Report

_SHEBANG = re.compile(rb"(\xef\xbb\xbf)?#!.*python")
_ENVIRONMENT = "a Python environment"
# A folder with one of these in it holds installed or generated code.
_MARKERS = {
    "pyvenv.cfg": _ENVIRONMENT,
    "conda-meta": _ENVIRONMENT,
    "COLCON_IGNORE": "marked COLCON_IGNORE",
    "AMENT_IGNORE": "marked AMENT_IGNORE",
}


def python_files(paths: list[Path], report: Report) -> Iterator[Path]:
    """Each file once, however many links lead to it. What is left out is noted in `report`."""
    seen = set()
    waiting = [(path, True) for path in reversed(paths)]
    while waiting:
        path, was_named = waiting.pop()
        try:
            status = path.stat()
            if (identity := (status.st_dev, status.st_ino)) in seen:
                continue
            if stat.S_ISDIR(status.st_mode):
                seen.add(identity)
                names = sorted(os.listdir(path))
                if not was_named and (why := _why_skipped(path, names)):
                    report.skipped.append(Note(str(path), 0, f"{why}; name it to audit it"))
                else:
                    visible = (name for name in reversed(names) if not name.startswith((".", "__pycache__")))
                    waiting += [(path / name, False) for name in visible]
            elif was_named or path.suffix == ".py" or _is_script(path, status):
                seen.add(identity)
                yield path
        except OSError as error:
            if was_named or path.suffix == ".py" or os.path.isdir(path):
                report.not_audited.append(Note(str(path), 0, f"cannot be read: {error.strerror}"))


def _why_skipped(folder: Path, names: list[str]) -> str | None:
    if folder.name in ("site-packages", "dist-packages"):
        return _ENVIRONMENT
    return next((why for marker, why in _MARKERS.items() if marker in names), None)


def _is_script(path: Path, status: os.stat_result) -> bool:
    if path.suffix or not stat.S_ISREG(status.st_mode):
        return False
    with path.open("rb") as file:
        return bool(_SHEBANG.match(file.readline(200)))
