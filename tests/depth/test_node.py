import time

import numpy as np
import pytest

import rosbuf
from depth.geometry import Size
from depth.node import DepthNode
from depth.pipeline.camera import pinhole_camera_info
from depth.sample_clip import draw_frame
from rosbuf.msg import CameraInfo, Header, Image, Time

TOPICS = "/depth_anything_v3"
PIXELS = draw_frame(0, Size(90, 160))


class Rig:
    """A depth node between a camera and a subscriber, in one process."""

    def __init__(self, node, peer, camera_qos=5):
        self.node, self._peer = node, peer
        self.skipped, self._received = [], []
        report = node.on_skipped_frame
        node.on_skipped_frame = lambda error: (self.skipped.append(str(error)), report(error))
        self._images = peer.create_publisher(Image, f"{TOPICS}/input/image", camera_qos)
        self._infos = peer.create_publisher(CameraInfo, f"{TOPICS}/input/camera_info", camera_qos)
        peer.create_subscription(
            Image, f"{TOPICS}/output/depth_image", self._received.append, 1, acceptable_buffer_backends="any"
        )
        for publisher in (self._images, self._infos, node.depth_publisher):
            assert publisher.wait_for_subscribers(1, 10)
        self._seconds = 0

    def send(self, pixels=PIXELS, focal=200.0, info_size=None, **fields):
        """The depth message for this frame, or None if the node skipped it."""
        self._seconds += 1
        self.header = Header(stamp=Time(sec=self._seconds, nanosec=7), frame_id="optical")
        height, width, _ = pixels.shape
        info = pinhole_camera_info(self.header, *(info_size or (height, width)), 1.0)
        info.k[[0, 4]] = focal
        defaults = {"height": height, "width": width, "encoding": "bgr8", "step": 3 * width}
        self.skipped.clear()
        self._infos.publish(info)
        self._images.publish(Image(header=self.header, **(defaults | {"data": pixels.tobytes()} | fields)))
        deadline = time.monotonic() + 60
        while not self._received and not self.skipped:
            assert time.monotonic() < deadline
            self.node.spin_once(timeout_sec=0.005)
            self._peer.spin_once(timeout_sec=0.005)
        return self._received.pop() if self._received else None

    def metres(self, *arguments, **fields):
        depth = self.send(*arguments, **fields)
        return np.frombuffer(depth.data.to_bytes(), "<f4").reshape(depth.height, depth.width)


@pytest.fixture(params=["onnxruntime", pytest.param("torch", marks=pytest.mark.gpu)])
def parameters(request, tiny_model):
    return {"model": tiny_model, "engine": request.param}


@pytest.fixture
def rig(parameters):
    with DepthNode(parameter_overrides=parameters) as node, rosbuf.Node("peer") as peer:
        yield Rig(node, peer)


def test_depth_is_32fc1_at_camera_size_with_the_images_header(rig):
    depth = rig.send()
    assert (depth.encoding, depth.height, depth.width, depth.step) == ("32FC1", 90, 160, 640)
    assert len(depth.data) == 90 * 640
    assert depth.header == rig.header


def test_twice_the_focal_length_is_twice_the_depth(rig):
    near = rig.metres(focal=100.0)
    assert near.min() > 0
    assert near.std() > 0
    np.testing.assert_allclose(rig.metres(focal=200.0), 2 * near, rtol=1e-6)


def test_channel_order_and_row_padding_do_not_change_the_depth(rig):
    expected = rig.metres()
    padded = np.pad(PIXELS.reshape(90, -1), ((0, 0), (0, 5)), constant_values=255)
    assert np.array_equal(rig.metres(data=padded.tobytes(), step=485), expected)
    assert np.array_equal(rig.metres(PIXELS[..., ::-1], encoding="rgb8"), expected)
    assert not np.allclose(rig.metres(encoding="rgb8"), expected, rtol=1e-2)


def test_the_camera_size_may_change_between_frames(rig):
    first = rig.metres()
    assert rig.metres(draw_frame(0, Size(120, 40))).shape == (120, 40)
    np.testing.assert_allclose(rig.metres(), first, rtol=2e-2)


def test_an_unusable_frame_is_skipped_with_its_reason_and_the_next_one_works(rig, caplog):
    faults = [
        ({"encoding": "mono8"}, "'mono8' is not supported"),
        ({"step": 479}, "479"),
        ({"data": bytes(100)}, "100"),
        ({"data": b""}, "empty"),
        ({"height": 0}, "160x0"),
        ({"width": 2**31}, "each side must be"),
        ({"focal": 0.0}, "fx = 0.0"),
        ({"focal": float("nan")}, "fx = nan"),
        ({"info_size": (180, 320)}, "CameraInfo is for 320x180"),
    ]
    for fault, reason in faults:
        assert rig.send(**fault) is None
        assert reason in rig.skipped[0]
    assert 1 <= caplog.text.count("skipping a frame") < len(faults)
    assert np.isfinite(rig.metres()).all()


def test_a_best_effort_camera_is_heard(parameters):
    with DepthNode(parameter_overrides=parameters) as node, rosbuf.Node("peer") as peer:
        assert Rig(node, peer, rosbuf.qos_profile_sensor_data).send() is not None


def test_the_sky_parameters_take_effect(parameters):
    def metres(**sky):
        with DepthNode(parameter_overrides=parameters | sky) as node, rosbuf.Node("peer") as peer:
            return Rig(node, peer).metres()

    assert metres(sky_threshold=1e9, sky_depth_cap=1e-6).min() > 1e-5
    assert metres(sky_depth_cap=1e-6).min() == pytest.approx(1e-6)
