"""Which paths are a rosbag2, and which files belong to it."""

import re
from contextlib import suppress
from pathlib import Path

from ruamel.yaml import YAML

from depth.errors import DepthError
from depth.sources.base import visible_files
from depth.sources.images import IMAGE_SUFFIXES
from rosbuf._support.text import read_text

_STORAGE_NAME = re.compile(r"(?P<bag>.*?)(?P<part>_[0-9]+)?(?P<format>\.mcap|\.db3)(\.zstd)?", re.I | re.S)
_METADATA = "metadata.yaml"
_LARGEST_METADATA = 2**22


def is_bag(path: Path) -> bool:
    if not path.is_dir():
        return bool(_STORAGE_NAME.fullmatch(path.name)) or (path.name == _METADATA and is_bag(path.parent))
    files = visible_files(path)
    found = [match for file in files if (match := _STORAGE_NAME.fullmatch(file.name))]
    if not found:
        return bool(_listed_names(path))
    # A stray database does not make a bag of a folder of images.
    recorded = (path / _METADATA).exists() or any(match["part"] for match in found)
    return recorded or not any(file.suffix.lower() in IMAGE_SUFFIXES for file in files)


def storage_files(path: Path, notes: list[str]) -> list[Path]:
    """The files of the bag at `path`, in the order of recording. Each missing one gets a note."""
    folder = path.parent if path.name == _METADATA else path
    if not folder.is_dir():
        return [path]
    present: dict[str, Path] = {}
    for file in visible_files(folder):
        if _STORAGE_NAME.fullmatch(file.name):
            present.setdefault(_unpacked_name(file.name), file)  # playing a bag may leave it unpacked too
    listed = _listed_names(folder)
    if any(name in present for name in listed):
        notes += [f"{folder} lacks {name}; its frames are missing." for name in listed if name not in present]
        return [present[name] for name in listed if name in present]
    if not present:
        raise DepthError(f"{folder} has a {_METADATA} but no .mcap or .db3 file; copy the whole bag")
    if len({_STORAGE_NAME.sub(r"\g<bag>\g<format>", name) for name in present}) > 1:
        raise DepthError(f"{folder} holds several bags; name one of {', '.join(present)}")
    return list(present.values())


def storage_suffix(file: Path) -> str:
    """`.mcap` or `.db3`, also for a file that is compressed as a whole."""
    return Path(_unpacked_name(file.name)).suffix.lower()


def _unpacked_name(name: str) -> str:
    return re.sub(r"\.zstd$", "", name, flags=re.I)


def _listed_names(folder: Path) -> list[str]:
    """The files that the bag's metadata names, if it has any that can be read."""
    with suppress(Exception):
        path = folder / _METADATA
        if path.is_file():
            text = read_text(path, _LARGEST_METADATA, DepthError)
            listed = YAML(typ="safe").load(text)["rosbag2_bagfile_information"]["relative_file_paths"]
            return [_unpacked_name(Path(name).name) for name in listed]
    return []
