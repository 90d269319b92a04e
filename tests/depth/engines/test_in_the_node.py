"""A user's file from the node's parameter to its topics."""

import numpy as np
import pytest

from depth.errors import DepthError
from depth.node import DepthNode
from depth.processing.base import DEVIATION, MEAN
from tests.depth.engines.toy import MIX, SIZE, save_toy
from tests.depth.rig import Rig, points_of

# Twice the network's size, where the focal length is then 300 and raw depth is metres.
_CAMERA = 2 * SIZE.height, 2 * SIZE.width


@pytest.mark.parametrize(
    ("trt", "engine"),
    [("queued", "onnxruntime"), pytest.param("gpu", "tensorrt", marks=pytest.mark.gpu)],
    indirect=["trt"],
)
def test_a_network_with_no_sky_output_gives_depth_and_points_everywhere(trt, tmp_path, monkeypatch, engine):
    monkeypatch.setenv("ROSBUF_BACKEND", "cuda" if engine == "tensorrt" else "shm")
    path = save_toy(tmp_path / "user.onnx", shape=(1, 1, 3, *SIZE), sky=None, half=True)
    with DepthNode(parameter_overrides={"onnx_path": path}) as node:
        assert (node.engine_name, node.model_name) == (engine, path)
        rig = Rig(node).listen_to_clouds()
        for grey in (40, 200):
            pixels = np.full((*_CAMERA, 3), grey, np.uint8)
            metres = np.exp(MIX[0] @ ((grey / 255 - np.array(MEAN)) / DEVIATION))
            np.testing.assert_allclose(rig.metres(pixels, 600.0), metres, rtol=5e-3)
            np.testing.assert_allclose(points_of(rig.cloud(pixels, 600.0))[..., 2], metres, rtol=5e-3)


def test_a_file_made_for_one_size_refuses_another_at_the_start(toy_path):
    values = {"onnx_path": toy_path, "engine": "onnxruntime", "network_width": 140, "network_height": 140}
    with pytest.raises(DepthError, match=f"network_width {SIZE.width} and network_height {SIZE.height}"):
        DepthNode(parameter_overrides=values)
