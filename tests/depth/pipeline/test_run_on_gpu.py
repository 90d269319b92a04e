"""The whole pipeline on a real GPU, against the same run on the CPU."""

import json
import sys
from concurrent.futures import ThreadPoolExecutor

import cv2
import numpy as np
import pytest

from depth.geometry import Size
from depth.pipeline.launcher import ROLES, WORKER_COMMAND, run_pipeline
from depth.pipeline.settings import RunSettings
from depth.results.kinds import KINDS
from tests.depth import bags
from tests.depth.clip import draw_frame
from tests.depth.command import read_ply

pytestmark = pytest.mark.gpu

FRAMES = 6
SIZE = Size(180, 320)
TOLERANCE = 1e-2  # half against single precision; one frame's focal length is a tenth more than the last's
# The seeded network calls nearly everything sky, and filled frames would all look alike.
PARAMETERS = ("sky_threshold:=1e9", "network_width:=224", "network_height:=126")


@pytest.fixture
def run(tmp_path):
    pytest.importorskip("torch")
    records = []
    for index in range(FRAMES):
        picture = draw_frame(index, SIZE)
        image = bags.image(picture[..., 1], encoding="mono8") if index % 3 == 1 else bags.image(picture)
        records += [("/image", index, image), ("/camera_info", index, bags.info(200 * 1.1**index, size=SIZE))]
    bag = bags.write_bag(tmp_path / "bag", records)

    def run_into(name, commands):
        ros_args = ["--ros-args", *(word for parameter in PARAMETERS for word in ("-p", parameter))]
        settings = RunSettings(str(bag), str(tmp_path / name), "seeded-small", save=KINDS, ros_args=ros_args)
        report = run_pipeline(settings, commands)
        print(name, report.as_text(), sep="\n")
        assert (report.frames, report.skipped) == (FRAMES, [])
        return report

    def run(commands):
        """Compares the results, and returns the links' backends."""
        with ThreadPoolExecutor() as pool:
            on_cpu = pool.submit(
                run_into, "cpu", dict.fromkeys(ROLES, ("env", "ROSBUF_BACKEND=shm", *WORKER_COMMAND))
            )
            report = run_into("gpu", commands)
        assert on_cpu.result().engine == "onnxruntime"
        assert report.engine in ("tensorrt", "torch")
        for index in range(FRAMES):
            assert_same_results(tmp_path / "gpu", tmp_path / "cpu", f"{index:06d}")
        return [link["backend"] for link in report.links]

    return run


def assert_same_results(found, expected, name):
    def both(read, path):
        return read(found / path), read(expected / path)

    metres = both(np.load, f"metres/{name}.npy")
    points = both(lambda path: read_ply(path.read_bytes()), f"clouds/{name}.ply")
    previews = both(lambda path: cv2.imread(str(path))[:, : SIZE.width].astype(int), f"preview/{name}.jpg")
    assert len(points[0]) == len(points[1]) == 224 * 126
    errors = {"metres": np.abs(metres[0] / metres[1] - 1).mean()}
    errors |= {axis: np.abs((points[0][axis] - points[1][axis]) / points[1]["z"]).mean() for axis in "xyz"}
    errors["red"] = np.abs(points[0]["red"].astype(int) - points[1]["red"]).mean() / 255
    errors["camera"] = np.abs(previews[0] - previews[1]).mean() / 255
    print(name, errors)
    assert all(error < TOLERANCE for error in errors.values()), errors


def test_frames_and_clouds_stay_on_the_gpu(run, tmp_path):
    pytest.importorskip("cupti")
    trace = tmp_path / "trace.json"
    assert (
        run({"depth": [sys.executable, "-m", "tests.depth.pipeline.traced_worker", str(trace)]})
        == ["cuda"] * 4
    )
    copies = json.loads(trace.read_text())
    assert len(copies) == FRAMES - 1
    assert max(map(sum, copies)) < 1024, f"the sizes of each frame's host copies in the node: {copies}"


def test_peers_without_a_gpu_get_the_same_results(run):
    plain = ["env", "ROSBUF_BACKEND=cpu", *WORKER_COMMAND]
    assert run({"camera": plain, "sink": plain}) == ["cpu"] * 4
