"""Writes each frame's results in the background."""

from collections import deque
from collections.abc import Collection
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any, NamedTuple

from numpy.typing import NDArray

from depth.arrays import Floats
from depth.results import formats
from depth.results.folder import ResultFolder, writing_to
from depth.results.kinds import PER_FRAME
from depth.results.video import DepthVideo

_THREADS = 4
_LONGEST_BACKLOG = 2 * _THREADS


class Result(NamedTuple):
    name: str
    stamp_ns: int | None
    metres: Floats
    pixels: formats.Pixels | None = None  # for a preview
    cloud: NDArray[Any] | None = None  # for a PLY file


class ResultWriter:
    """`write` waits when the disk falls behind; `finish` waits for everything."""

    def __init__(
        self, folder: ResultFolder, kinds: Collection[str], frames_per_second: float, input_name: str
    ) -> None:
        self._folder = folder
        self._kinds = kinds
        self._frames_per_second = frames_per_second
        self._input_name = input_name
        self._begun = False
        self._video: DepthVideo | None = None
        self._pool = ThreadPoolExecutor(_THREADS)
        self._in_order = ThreadPoolExecutor(1)
        self._backlog: deque[Future[None]] = deque()

    def write(self, result: Result) -> None:
        """Keeps the result's arrays until they are written."""
        paths = {kind: place.path(result.name) for kind, place in PER_FRAME.items() if kind in self._kinds}
        with writing_to(self._folder.path):
            if not self._begun:
                self._begin(result)
            self._folder.list_frame(name=result.name, stamp_ns=result.stamp_ns, files=list(paths.values()))
            self._backlog.append(self._pool.submit(self._write_files, result, paths))
            if self._video:
                self._backlog.append(self._in_order.submit(self._video.add, result.metres))
            while len(self._backlog) > _LONGEST_BACKLOG:
                self._backlog.popleft().result()

    def finish(self) -> None:
        self._pool.shutdown()
        self._in_order.shutdown()
        with writing_to(self._folder.path):
            while self._backlog:
                self._backlog.popleft().result()
            if self._video:
                self._video.finish()

    def _begin(self, first: Result) -> None:
        self._begun = True
        if "video" in self._kinds:
            self._video = DepthVideo(self._folder, first.metres, self._frames_per_second)
        self._folder.begin(self._kinds, self._input_name)

    def _write_files(self, result: Result, paths: dict[str, str]) -> None:
        if "npy" in paths:
            self._folder.write(paths["npy"], formats.npy(result.metres))
        if "png" in paths:
            self._folder.write(paths["png"], formats.millimetre_png(result.metres))
        if result.cloud is not None:
            self._folder.write(paths["ply"], formats.ply(result.cloud))
        if result.pixels is not None:
            self._folder.write(paths["preview"], formats.preview(result.pixels, result.metres))
