"""Reads and parses a file as the interpreter would, without running it."""

import ast
import io
import symtable
import sys
import tokenize
import warnings
from pathlib import Path

from rosbuf.errors import RosbufError

_MAX_BYTES = 1 << 20


class UnreadableError(RosbufError):
    """The file cannot be audited; `line` is 0 unless one line is to blame."""

    def __init__(self, message: str, line: int = 0) -> None:
        super().__init__(message)
        self.line = line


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
