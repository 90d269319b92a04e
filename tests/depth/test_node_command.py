"""`rosbuf-depth node`, from its start to its end."""

import signal
import subprocess
import sys

import pytest

from depth.node import DepthNode, run_node
from rosbuf.msg import CameraInfo, Image
from tests.depth.rig import (
    PIXELS,
    header_at,
    image_of,
    info_of,
)
from tests.support import PATIENCE_SEC, collect, until


@pytest.mark.parametrize("ending", [pytest.param(signal.SIGINT, marks=pytest.mark.slow), signal.SIGTERM])
def test_the_command_says_what_it_waits_for_gives_depth_and_ends_cleanly(ending, tiny_model, nodes, tmp_path):
    command = [sys.executable, "-m", "depth", "node", "--ros-args", "-p", f"model:={tiny_model}"]
    command += [
        "-p",
        "engine:=onnxruntime",
        "-r",
        "~/input/image:=/image",
        "-r",
        "~/input/camera_info:=/info",
    ]
    camera, log = nodes(), tmp_path / "log"
    images, infos = (
        camera.create_publisher(Image, "/image", 1),
        camera.create_publisher(CameraInfo, "/info", 1),
    )
    subscription, depths = collect(camera, "/depth_anything_v3/output/depth_image")
    with log.open("w") as errors, subprocess.Popen(command, stderr=errors) as process:
        try:
            until(lambda: "ready" in log.read_text() or process.poll() is not None)
            assert images.wait_for_subscribers(1, PATIENCE_SEC), log.read_text()
            assert infos.wait_for_subscribers(1, PATIENCE_SEC)
            images.publish(image_of(PIXELS[:14], header_at(1)))
            until(lambda: "waiting for CameraInfo on /info" in log.read_text())
            infos.publish(info_of((14, 252), header_at(1)))
            assert until(lambda: depths, camera)[0].header == header_at(1)
            process.send_signal(ending)
            assert process.wait(PATIENCE_SEC) == 0, log.read_text()
        finally:
            process.kill()
    assert "Traceback" not in log.read_text()
    until(lambda: not subscription.get_publisher_count())


@pytest.mark.parametrize(
    ("model", "trained", "named"),
    [
        ("demo", True, "demo (its depth is right only"),
        ("own", False, "own (untrained"),
        ("own", True, "own on"),
    ],
)
def test_the_command_says_when_a_models_depth_cannot_be_trusted(
    stub, monkeypatch, caplog, model, trained, named
):
    stub.model_name, stub.trained = model, trained
    monkeypatch.setattr(DepthNode, "spin", lambda node: None)
    run_node([])
    assert f"with {named}" in caplog.text


@pytest.mark.parametrize("ending", [signal.SIGINT, signal.SIGTERM])
def test_a_signal_during_the_start_ends_the_command_and_its_handlers_go(ending, stub, monkeypatch):
    monkeypatch.setattr(stub, "build", lambda size: signal.raise_signal(ending))
    before = signal.getsignal(ending)
    run_node(["--ros-args", "-p", "network_width:=14", "-p", "network_height:=14"])
    assert signal.getsignal(ending) is before
