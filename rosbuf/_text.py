"""Reads a text file however its author's editor saved it."""

import codecs
from pathlib import Path

from rosbuf.errors import RosbufError


def read_text(path: Path, max_bytes: int, error_type: type[RosbufError]) -> str:
    """The text, with Unix line ends and plain spaces."""
    try:
        with path.open("rb") as file:
            data = file.read(max_bytes + 1)
    except OSError as error:
        raise error_type(f"cannot read {path}: {error.strerror}; check the path") from error
    if len(data) > max_bytes:
        raise error_type(f"{path} is too large: the limit is {max_bytes // 1024} KiB")
    wide = data[:2] in (codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)
    try:
        text = data.decode("utf-16" if wide else "utf-8-sig")
    except UnicodeDecodeError:
        text = data.decode("cp1252", errors="replace")
    return text.replace("\r\n", "\n").replace("\r", "\n").replace("\xa0", " ")
