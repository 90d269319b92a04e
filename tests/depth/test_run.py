"""`rosbuf-depth run`, with its three real processes."""

import json
import os
import signal
import subprocess
import sys
import time
from pathlib import Path

import cv2
import numpy as np
import pytest

from depth.engines.onnx_runtime import OnnxRuntimeEngine
from depth.errors import DepthError
from depth.estimator import DepthEstimator
from depth.geometry import Focal, Size
from depth.pipeline.launcher import WORKER_COMMAND, run_pipeline
from depth.pipeline.settings import RunSettings
from depth.processing.base import SkyFill
from depth.sample_clip import draw_frame, write_clip
from depth.sources import open_source
from tests.depth.command import COMMAND, assert_one_error_line, rosbuf_depth

SIZE = Size(90, 160)
FRAMES = 14  # more than any queue on the way holds


@pytest.fixture(autouse=True)
def _no_gpu(monkeypatch):
    monkeypatch.setenv("ROSBUF_BACKEND", "shm")


@pytest.fixture
def clip(tmp_path):
    write_clip(tmp_path / "clip.avi", FRAMES, SIZE)
    return tmp_path / "clip.avi"


def assert_depth_of_each_frame(out, source, tensors, focal, count):
    """The files hold what the estimator gives with no transport in between."""
    estimator = DepthEstimator(tensors, OnnxRuntimeEngine, SkyFill())
    files = sorted((out / "metres").iterdir())
    assert len(files) == count
    for file, pixels in zip(files, open_source(source).frames(), strict=False):
        expected = np.empty(pixels.shape[:2], np.float32)
        estimator.estimate(pixels, "bgr8", Focal(focal, focal), expected)
        np.testing.assert_allclose(np.load(file), expected, rtol=1e-5)


def test_every_frame_of_a_video_gets_its_own_depth_over_shared_memory(
    tmp_path, clip, tiny_model, tiny_tensors
):
    out = tmp_path / "out"
    result = rosbuf_depth("run", clip, "--out", out, "--model", tiny_model, "--hfov", 90, "--json")
    assert result.returncode == 0, result.stderr
    assert f"{FRAMES}/{FRAMES}" in result.stderr
    assert "Assuming" not in result.stderr
    assert_depth_of_each_frame(out, clip, tiny_tensors, focal=80, count=FRAMES)

    report = json.loads(result.stdout)
    assert (report["version"], report["engine"], report["frames"]) == (1, "onnxruntime", FRAMES)
    assert [(link["from"], link["to"], link["backend"], link["reason"]) for link in report["links"]] == [
        ("camera", "depth", "shm", None),
        ("depth", "sink", "shm", None),
        ("camera", "sink", "shm", None),
    ]
    assert 0 < report["latency_p50_ms"] <= report["latency_max_ms"]
    assert report["frames_per_second"] > 0

    preview = cv2.imread(str(out / "preview" / "000000.jpg")).astype(int)
    assert preview.shape == (90, 320, 3)
    assert np.abs(preview[:, :160] - draw_frame(0, SIZE)).mean() < 8


def test_one_image_is_reported_as_untrained_and_of_assumed_focal_length(tmp_path):
    cv2.imwrite(str(tmp_path / "floor.png"), draw_frame(0, Size(40, 160)))
    result = rosbuf_depth("run", "floor.png", "--out", "out", "--model", "seeded-small", cwd=tmp_path)
    assert result.returncode == 0, result.stderr
    assert "Assuming a horizontal field of view of 60 degrees" in result.stderr
    assert "seeded-small (untrained" in result.stdout
    assert "138.6 px (assumed)" in result.stdout
    assert np.load(tmp_path / "out/metres/floor.npy").shape == (40, 160)


def test_a_camera_and_sink_with_plain_bytes_get_the_same_depth(tmp_path, clip, tiny_model, tiny_tensors):
    plain = ["env", "ROSBUF_BACKEND=cpu", *WORKER_COMMAND]
    settings = RunSettings(str(clip), str(tmp_path / "out"), tiny_model, focal=123, frames=3)
    report = run_pipeline(settings, {"camera": plain, "sink": plain})
    assert [link["backend"] for link in report.links] == ["cpu"] * 3
    assert f"cpu (fallback: {report.links[1]['reason']})" in report.as_text()
    assert_depth_of_each_frame(tmp_path / "out", clip, tiny_tensors, focal=123, count=3)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["absent.mp4"], "cannot read absent.mp4: No such file"),
        (["junk.mp4"], "cannot read junk.mp4 as a video"),
        (["notes.txt"], "notes.txt is text"),
        (["clip.avi", "--model", ""], "no model ''"),
        (["clip.avi"], "cannot fetch config.json of depth-anything/DA3METRIC-LARGE"),
        (["clip.avi", "--model", "seeded-small", "--out", "junk.mp4"], "cannot write to junk.mp4"),
    ],
)
def test_a_run_that_cannot_start_gives_one_line(tmp_path, clip, monkeypatch, arguments, message):
    monkeypatch.setenv("HF_HUB_OFFLINE", "1")
    monkeypatch.setenv("HF_HUB_CACHE", str(tmp_path / "empty"))
    (tmp_path / "junk.mp4").write_text("not a video")
    (tmp_path / "notes.txt").write_text("not a video\n" * 1000)
    assert_one_error_line(rosbuf_depth("run", "--out", "out", *arguments, cwd=tmp_path), message)


@pytest.mark.parametrize(
    "options", [{"focal": 0}, {"focal": float("nan")}, {"hfov": 180}, {"focal": 1, "hfov": 1}, {"frames": 0}]
)
def test_a_senseless_option_is_named(options):
    with pytest.raises(DepthError, match=f"--{next(iter(options))}"):
        RunSettings("in", "out", **options)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"not an image", r"cannot read .*bad\.png as an image"),
        (cv2.imencode(".png", np.zeros((1, 20_000), np.uint8))[1].tobytes(), "gave no depth: .*20000x1"),
    ],
    ids=["camera", "node"],
)
def test_a_frame_that_gives_no_depth_ends_the_run_instead_of_hanging_it(
    tmp_path, tiny_model, content, message
):
    (tmp_path / "bad.png").write_bytes(content)
    with pytest.raises(DepthError, match=message):
        run_pipeline(RunSettings(str(tmp_path / "bad.png"), str(tmp_path / "out"), tiny_model))


def test_the_frames_before_an_unreadable_image_are_written(tmp_path, tiny_model):
    cv2.imwrite(str(tmp_path / "a.png"), draw_frame(0, SIZE))
    (tmp_path / "b.png").write_text("not an image")
    with pytest.raises(DepthError, match=r"b\.png as an image"):
        run_pipeline(RunSettings(str(tmp_path), str(tmp_path / "out"), tiny_model))
    assert np.load(tmp_path / "out/metres/a.npy").shape == SIZE
    assert (tmp_path / "out/preview/a.jpg").exists()


@pytest.mark.parametrize("source", ["out/preview", "out/preview/a.jpg", "links"])
def test_a_run_that_would_overwrite_its_input_is_refused(tmp_path, source):
    (tmp_path / "out/preview").mkdir(parents=True)
    cv2.imwrite(str(tmp_path / "out/preview/a.jpg"), draw_frame(0, SIZE))
    (tmp_path / "links").mkdir()
    (tmp_path / "links/a.jpg").symlink_to("../out/preview/a.jpg")
    with pytest.raises(DepthError, match="could overwrite"):
        run_pipeline(RunSettings(str(tmp_path / source), str(tmp_path / "out"), "seeded-small"))


def test_a_video_whose_name_is_not_utf8_is_read(tmp_path, clip, tiny_model, monkeypatch):
    monkeypatch.setenv("PYTHONIOENCODING", "utf-8:strict")
    video = clip.rename(tmp_path / os.fsdecode(b"caf\xe9.avi"))
    out = tmp_path / os.fsdecode(b"\xff")
    result = rosbuf_depth("run", video, "--out", out, "--model", tiny_model, "--frames", 2)
    assert result.returncode == 0, result.stderr
    assert len(list((out / "metres").iterdir())) == 2


def test_workers_import_nothing_from_the_current_directory(tmp_path, clip, tiny_model):
    for name in ("depth.py", "numpy.py"):
        (tmp_path / name).write_text("raise SystemExit('a file of the user was run')")
    script = tmp_path / "bin/rosbuf-depth"
    script.parent.mkdir()
    script.write_text("from depth.cli import main; main()")
    result = subprocess.run(
        [sys.executable, script, "run", clip, "--out", "out", "--model", tiny_model, "--frames", "1"],
        cwd=tmp_path,
        env=os.environ | {"PYTHONPATH": str(Path(__file__).parents[2])},
        capture_output=True,
        text=True,
    )
    assert result.returncode == 0, result.stderr


def workers_of(launcher):
    """Each worker's process id, by role."""
    workers = {}
    for status in Path("/proc").glob("[0-9]*/status"):
        try:
            if f"\nPPid:\t{launcher.pid}\n" in status.read_text():
                workers[status.with_name("cmdline").read_text().split("\0")[-3]] = int(status.parent.name)
        except OSError:  # an unrelated process has just ended
            continue
    return workers


@pytest.mark.parametrize(
    ("victim", "signal_number", "status", "last_words"),
    [
        ("launcher", signal.SIGINT, 130, ""),
        ("launcher", signal.SIGKILL, -signal.SIGKILL, ""),
        ("depth", signal.SIGKILL, 1, "error: the depth process was ended by signal 9"),
    ],
)
def test_no_process_outlives_an_interrupted_run(
    tmp_path, tiny_model, victim, signal_number, status, last_words
):
    write_clip(tmp_path / "long.avi", 1000, SIZE)
    command = [*COMMAND, "run", tmp_path / "long.avi", "--out", tmp_path / "out", "--model", tiny_model]
    launcher = subprocess.Popen(
        command,
        stderr=subprocess.PIPE,
        text=True,
        # A test run in the background of a shell would hand down SIGINT ignored.
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    )
    try:
        while not (tmp_path / "out/metres/000000.npy").exists():
            assert launcher.poll() is None, launcher.stderr.read()
            time.sleep(0.01)
        workers = workers_of(launcher)
        assert workers.keys() == {"camera", "depth", "sink"}
        os.kill(workers.get(victim, launcher.pid), signal_number)
        # The workers share the launcher's standard error, so it ends only when all four have.
        _, errors = launcher.communicate(timeout=20)
    finally:
        launcher.kill()
    assert launcher.returncode == status
    assert last_words in errors
    assert "Traceback" not in errors
