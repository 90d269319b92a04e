"""Reads a text file of bounded size, however its author's editor saved it."""

import codecs
import json
from pathlib import Path

from rosbuf.errors import RosbufError


def read_text(
    path: Path, max_bytes: int, error_type: type[RosbufError], cure: str = "check that it is the right file"
) -> str:
    """The text, with Unix line ends and plain spaces. `cure` is for a file that is too large."""
    try:
        with path.open("rb") as file:
            data = file.read(max_bytes + 1)
    except OSError as error:
        raise error_type(f"cannot read {path}: {error.strerror}; check the path") from error
    if len(data) > max_bytes:
        limit = f"{max_bytes >> 20} MiB" if max_bytes % 2**20 == 0 else f"{max_bytes >> 10} KiB"
        raise error_type(f"{path} is too large: it is over {limit}; {cure}")
    return _decoded(data).replace("\r\n", "\n").replace("\r", "\n").replace("\xa0", " ")


def _decoded(data: bytes) -> str:
    encoding = json.detect_encoding(data)  # by the byte order mark, or by where the zero bytes are
    if not encoding.startswith("utf-8"):
        return data.decode(encoding, errors="replace")
    data = data.removeprefix(codecs.BOM_UTF8)
    try:
        return data.decode()
    except UnicodeDecodeError:
        return data.decode("cp1252", errors="replace")
