"""Finds Python files and parses them as the interpreter would, without running anything."""

import ast
import io
import os
import re
import stat
import symtable
import sys
import tokenize
import warnings
from collections.abc import Iterator
from pathlib import Path

from rosbuf.tools.audit.report import Note, Report

_MAX_BYTES = 1 << 20
_SHEBANG = re.compile(rb"(\xef\xbb\xbf)?#!.*python")
_ENVIRONMENT = "a Python environment"
# A folder with one of these in it holds installed or generated code.
_MARKERS = {
    "pyvenv.cfg": _ENVIRONMENT,
    "conda-meta": _ENVIRONMENT,
    "COLCON_IGNORE": "marked COLCON_IGNORE",
    "AMENT_IGNORE": "marked AMENT_IGNORE",
}


class UnreadableError(Exception):
    def __init__(self, message: str, line: int = 0) -> None:
        super().__init__(message)
        self.line = line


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


def parse(path: Path) -> tuple[str, ast.Module]:
    text = _read(path)
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")  # about the audited code's escapes and literals
            if sys.version_info < (3, 11):  # its ast.parse crashes on a depth that this refuses
                symtable.symtable(text, path.name, "exec")
            return text, ast.parse(text)
    except SyntaxError as error:
        raise UnreadableError(f"does not parse: {error.msg}", error.lineno or 0) from error
    except ValueError as error:
        raise UnreadableError(f"does not parse: {error}") from error
    except (RecursionError, MemoryError) as error:
        raise UnreadableError("nests too deeply for Python's parser") from error


def _read(path: Path) -> str:
    try:
        if not path.is_file():
            raise UnreadableError("is not a regular file")
        with path.open("rb") as file:
            content = file.read(_MAX_BYTES + 1)
    except OSError as error:
        raise UnreadableError(f"cannot be read: {error.strerror}") from error
    if len(content) > _MAX_BYTES:
        raise UnreadableError(f"is too large: the limit is {_MAX_BYTES >> 20} MiB")
    content = content.replace(b"\r\n", b"\n").replace(b"\r", b"\n")
    try:
        encoding, _ = tokenize.detect_encoding(io.BytesIO(content).readline)
        return content.decode(encoding)
    except (SyntaxError, UnicodeError, LookupError) as error:
        raise UnreadableError("is not in an encoding that Python would read; save it as UTF-8") from error
