import os

import cv2
import numpy as np
import pytest

from depth.results import formats
from depth.results.folder import ResultFolder
from depth.results.writer import Result, ResultWriter

RAMP = np.geomspace(1, 100, 64, dtype=np.float32) * np.ones((33, 1), np.float32)


def test_the_video_takes_frames_of_any_size_and_keeps_its_colour_scale_steady(tmp_path):
    out = tmp_path / os.fsdecode(b"caf\xe9 %d")
    out.mkdir()
    writer = ResultWriter(ResultFolder(out), ["video"], 29.97, "in")
    for metres in (RAMP, RAMP * 10, np.ones((40, 10), np.float32)):
        writer.write(Result("frame", None, metres))
    writer.finish()
    video = cv2.VideoCapture(str((out / "depth.mp4").rename(tmp_path / "depth.mp4")))
    first, farther, narrow = (video.read()[1].astype(int) for _ in range(3))
    assert not video.read()[0]
    assert video.get(cv2.CAP_PROP_FPS) == pytest.approx(29.97)
    assert first.shape == (34, 64, 3)
    assert np.abs(first[:32] - formats.colour_depth(RAMP)[:32]).mean() < 12
    assert np.abs(farther - first).mean() > 40
    assert narrow[:, :16].mean() < 8 < narrow[:, 30:34].mean()
