"""Writes each frame's results: depth in metres, and a picture of it beside the camera's."""

import os
from collections import deque
from collections.abc import Iterable
from concurrent.futures import Future, ThreadPoolExecutor
from pathlib import Path

import cv2
import numpy as np

from depth.errors import DepthError
from depth.network.architecture import Floats
from depth.sources import Pixels

_PREVIEW_FOLDER = "preview"
_THREADS = 4
_LONGEST_BACKLOG = 2 * _THREADS


def check_inputs_are_spared(files: Iterable[Path], folder: Path) -> None:
    """Refuses a `folder` whose previews would replace any of `files`."""
    previews = Path(os.path.realpath(folder / _PREVIEW_FOLDER))
    for file in files:
        if previews in (file.parent.resolve(), file.resolve().parent):
            raise DepthError(f"the previews in {folder} could overwrite {file}; choose another --out")


class ResultWriter:
    """Writes in the background. `write` waits when the disk falls behind; `finish` waits for everything."""

    def __init__(self, folder: Path) -> None:
        self._metres_folder = folder / "metres"
        self._preview_folder = folder / _PREVIEW_FOLDER
        try:
            self._metres_folder.mkdir(parents=True, exist_ok=True)
            self._preview_folder.mkdir(exist_ok=True)
        except OSError as error:
            raise _write_error(folder, error) from error
        self._pool = ThreadPoolExecutor(_THREADS)
        self._backlog: deque[Future[None]] = deque()

    def write(self, name: str, pixels: Pixels, metres: Floats) -> None:
        """Keeps both arrays until they are written."""
        self._backlog.append(self._pool.submit(self._write, name, pixels, metres))
        if len(self._backlog) > _LONGEST_BACKLOG:
            self._backlog.popleft().result()

    def finish(self) -> None:
        self._pool.shutdown()
        while self._backlog:
            self._backlog.popleft().result()

    def _write(self, name: str, pixels: Pixels, metres: Floats) -> None:
        _, preview = cv2.imencode(".jpg", np.hstack([pixels, colour_depth(metres)]))
        try:
            np.save(self._metres_folder / f"{name}.npy", metres)
            (self._preview_folder / f"{name}.jpg").write_bytes(preview.tobytes())
        except OSError as error:
            raise _write_error(self._metres_folder.parent, error) from error


def _write_error(folder: Path, error: OSError) -> DepthError:
    return DepthError(f"cannot write to {folder}: {error.strerror or error}; choose another --out")


def colour_depth(metres: Floats) -> Pixels:
    """Near is red and far is blue, on a logarithmic scale over this frame's range. NaN is black."""
    valid = np.isfinite(metres)
    if not valid.any():
        return np.zeros((*metres.shape, 3), np.uint8)
    logs = np.log(metres)
    # Percentiles, so that a few stray pixels do not use up the scale; a sample is enough for them.
    sample = logs[valid][:: max(1, int(valid.sum()) // 10_000)]
    near, far = (float(value) for value in np.percentile(sample, (1, 99)))
    nearness = np.where(valid, (far - logs) / max(far - near, 1e-6), 0).clip(0, 1)
    colours = cv2.applyColorMap((255 * nearness).astype(np.uint8), cv2.COLORMAP_TURBO)
    colours[~valid] = 0
    return np.asarray(colours, np.uint8)
