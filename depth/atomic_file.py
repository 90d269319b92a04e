"""Writes a file so that it is never seen, or left, half written."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO

PARTIAL_SUFFIX = ".partial"


@contextmanager
def atomic_file(path: Path) -> Iterator[BinaryIO]:
    """The file takes the place of `path` if the block ends without an error."""
    partial = path.parent / f".{path.name}.{os.urandom(4).hex()}{PARTIAL_SUFFIX}"
    file = partial.open("xb")
    try:
        with file:
            yield file
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)
