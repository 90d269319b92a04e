"""The output folder: which files in it are ours, and when they may be replaced.

A file is listed in the index before it appears, and appears whole, by a rename. So however a run ends,
the next one knows every file that it left.
"""

import fcntl
import json
import os
from collections.abc import Collection, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from depth.errors import DepthError
from depth.results.kinds import PER_FRAME, VIDEO_FILE
from depth.sources.base import Source
from rosbuf._support.atomic_file import atomic_file, partial_files, partial_path

INDEX_FILE = "results.jsonl"
INDEX_VERSION = 1
_FORMAT = "rosbuf-depth results"
_OWNER = "depth"
_LONGEST_LINE = 2**16


@contextmanager
def writing_to(out: Path) -> Iterator[None]:
    """Gives an OSError its cure."""
    try:
        yield
    except OSError as error:
        raise DepthError(f"cannot write to {out}: {error.strerror or error}; choose another --out") from error


class ResultFolder:
    def __init__(self, path: Path) -> None:
        self.path = path
        self._index = path / INDEX_FILE

    @contextmanager
    def claimed(self, source: Source, kinds: Collection[str], overwrite: bool) -> Iterator[None]:
        """Refuses a run that could lose a file, and keeps other runs out until this one has ended."""
        self._check_inputs_are_spared(source.files)
        with writing_to(self.path):
            made = [folder for folder in (self.path, *self.path.parents) if not folder.exists()]
            self.path.mkdir(parents=True, exist_ok=True)
            lock = os.open(self.path, os.O_RDONLY | os.O_DIRECTORY)
        try:
            self._lock(lock)
            with writing_to(self.path):
                self._check_nothing_is_lost(source, kinds, overwrite)
                self.partial().touch()
            try:
                yield
            finally:
                with suppress(OSError):
                    self._remove_partials()
                    for folder in made:
                        folder.rmdir()  # only if the run left nothing
        finally:
            os.close(lock)

    def begin(self, kinds: Collection[str], input_name: str) -> None:
        """Removes the run before. Called with the first result in hand, so a failed start loses nothing."""
        for file in self._listed():
            file.unlink()
        for kind, place in PER_FRAME.items():
            if kind in kinds:
                (self.path / place.folder).mkdir(exist_ok=True)
            else:
                with suppress(OSError):
                    (self.path / place.folder).rmdir()
        files = [VIDEO_FILE] if "video" in kinds else []
        heading = {"format": _FORMAT, "version": INDEX_VERSION, "input": input_name, "files": files}
        self.write(INDEX_FILE, json.dumps(heading).encode() + b"\n")

    def list_frame(self, **entry: Any) -> None:
        with self._index.open("ab") as index:
            index.write(json.dumps(entry).encode() + b"\n")

    def write(self, name: str, content: bytes) -> None:
        with atomic_file(self.path / name, _OWNER) as file:
            file.write(content)

    def partial(self, suffix: str = "") -> Path:
        """A name for an unfinished file, which is removed when the run ends."""
        return partial_path(self.path, _OWNER, suffix)

    def _lock(self, descriptor: int) -> None:
        try:
            fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise DepthError(f"another run is writing to {self.path}; choose another --out") from None
        except OSError:
            pass  # some network file systems cannot lock a folder

    def _check_inputs_are_spared(self, files: list[Path]) -> None:
        folders = {os.path.realpath(self.path / place.folder) for place in PER_FRAME.values()}
        video = os.path.realpath(self.path / VIDEO_FILE)
        for file in files:
            real = os.path.realpath(file)
            if real == video or folders & {os.path.dirname(real), os.path.realpath(file.parent)}:
                raise DepthError(f"the results in {self.path} could overwrite {file}; choose another --out")

    def _check_nothing_is_lost(self, source: Source, kinds: Collection[str], overwrite: bool) -> None:
        ours = self._listed()
        if ours and not overwrite:
            raise DepthError(f"{self.path} already holds results; add --overwrite, or choose another --out")
        for file in self._in_the_way(source, kinds):
            if file not in ours:
                raise self._not_ours(file)

    def _in_the_way(self, source: Source, kinds: Collection[str]) -> Iterator[Path]:
        if "video" in kinds and os.path.lexists(self.path / VIDEO_FILE):
            yield self.path / VIDEO_FILE
        for kind, place in PER_FRAME.items():
            folder = self.path / place.folder
            if kind in kinds and folder.is_dir():
                files = sorted(folder.iterdir())
                yield from (
                    file for file in files if file.suffix == place.suffix and source.may_name(file.stem)
                )
            elif kind in kinds and os.path.lexists(folder):
                yield folder

    def _not_ours(self, file: Path) -> DepthError:
        return DepthError(
            f"{file} is in the way, and no run is known to have written it; move it, or choose another --out"
        )

    def _listed(self) -> set[Path]:
        """The files of the run before that are still there."""
        if not os.path.lexists(self._index):
            return set()
        if not self._index.is_file():
            raise self._not_ours(self._index)
        with self._index.open("rb") as index:
            entries = [_entry(line) for line in iter(lambda: index.readline(_LONGEST_LINE), b"")]
        if not entries or entries[0].get("format") != _FORMAT:
            raise self._not_ours(self._index)
        if entries[0].get("version") != INDEX_VERSION:
            raise DepthError(f"{self._index} is from another version of rosbuf; choose another --out")
        files = (self.path / name for entry in entries for name in entry["files"] if _is_result_name(name))
        return {file for file in files if file.is_file()}

    def _remove_partials(self) -> None:
        for folder in (self.path, *(self.path / place.folder for place in PER_FRAME.values())):
            for partial in partial_files(folder, _OWNER):
                partial.unlink()


def _entry(line: bytes) -> dict[str, Any]:
    with suppress(ValueError, RecursionError):  # a run that was killed may leave half a line
        entry = json.loads(line)
        if isinstance(entry, dict) and isinstance(entry.setdefault("files", []), list):
            return entry
    return {"files": []}


def _is_result_name(name: object) -> bool:
    """An edited index must not get any other file removed."""
    folder, _, file = str(name).rpartition("/")
    return name == VIDEO_FILE or (folder, Path(file).suffix) in PER_FRAME.values()
