"""The whole pipeline on a real GPU with the large network. ROSBUF_TEST_VIDEO names a video to use."""

import json
import os
import sys

import numpy as np
import pytest

from depth.pipeline.launcher import WORKER_COMMAND, run_pipeline
from depth.pipeline.settings import RunSettings
from depth.sample_clip import write_clip

pytestmark = pytest.mark.gpu

FRAMES = 12
# Two processes may pick different cuDNN algorithms, which round differently in half precision.
TOLERANCE = 4e-3


@pytest.fixture
def run(tmp_path):
    pytest.importorskip("torch")
    pytest.importorskip("cupti")
    video = os.environ.get("ROSBUF_TEST_VIDEO")
    if video is None:
        video = str(tmp_path / "clip.avi")
        write_clip(tmp_path / "clip.avi", FRAMES)

    def run(name, peers):
        """The links' backends, each frame's depth, and the bytes that the node moved to or from the host."""
        trace = tmp_path / f"{name}.json"
        traced = [sys.executable, "-m", "tests.depth.traced_worker", str(trace)]
        settings = RunSettings(video, str(tmp_path / name), "seeded-large", frames=FRAMES)
        report = run_pipeline(settings, {"camera": peers, "depth": traced, "sink": peers})
        assert (report.engine, report.frames) == ("torch", FRAMES)
        metres = np.array([np.load(file) for file in sorted((tmp_path / name / "metres").iterdir())])
        # The first frame uploads the weights.
        moved = [sum(sizes) for sizes in json.loads(trace.read_text())[1:]]
        assert len(moved) == FRAMES - 1
        print(report.as_text(), f"host bytes per frame in the depth process: {moved}", sep="\n")
        return [link["backend"] for link in report.links], metres, moved

    return run


def test_frames_stay_on_the_gpu_and_peers_without_one_get_the_same_depth(run):
    backends, metres, moved = run("cuda", WORKER_COMMAND)
    assert backends == ["cuda"] * 3
    assert max(moved) < 1024
    assert np.isfinite(metres).all()
    assert metres.min() > 0
    assert np.abs(metres[-1] / metres[0] - 1).mean() > 2 * TOLERANCE

    backends, plain_metres, moved = run("cpu", ["env", "ROSBUF_BACKEND=cpu", *WORKER_COMMAND])
    assert backends == ["cpu"] * 3
    # Shows that the tracer does see frames when they cross.
    assert sum(moved) >= 3 * metres[1:].size
    errors = np.abs(plain_metres / metres - 1).mean(axis=(1, 2))
    print(f"mean relative difference, worst frame: {errors.max():.1e}")
    assert errors.max() < TOLERANCE
