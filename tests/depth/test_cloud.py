import cv2
import numpy as np
import pytest

from depth.processing.cpu import CpuProcessor
from tests.depth.rig import NETWORK, PIXELS, on_every_processor, points_of


def bytes_of(cloud):
    return cloud.data.to_numpy().reshape(cloud.height, cloud.width, cloud.point_step)


@on_every_processor
@pytest.mark.parametrize(("factor", "rows", "columns"), [(2, 140, 252), (10, 28, 51), (10_000, 1, 1)])
def test_the_layout_is_the_cpp_nodes(start, factor, rows, columns):
    rig = start(
        network_width=504, network_height=280, point_cloud_downsample_factor=factor
    ).listen_to_clouds()
    fields = [("x", 0, 7, 1), ("y", 4, 7, 1), ("z", 8, 7, 1), ("rgb", 16, 7, 1)]
    clouds = {}
    for coloured, step in ((True, 32), (False, 16)):
        rig.node.set_parameters({"colorize_point_cloud": coloured})
        cloud = clouds[coloured] = rig.cloud()
        assert (cloud.height, cloud.width, cloud.point_step, cloud.row_step) == (
            rows,
            columns,
            step,
            step * columns,
        )
        assert [(f.name, f.offset, f.datatype, f.count) for f in cloud.fields] == fields[: 3 + coloured]
        assert (cloud.is_dense, cloud.is_bigendian, cloud.header) == (False, False, rig.header)
        assert not bytes_of(cloud)[..., 12:16].any()
        assert not bytes_of(cloud)[..., 19:].any()
    assert np.array_equal(points_of(clouds[True]), points_of(clouds[False]))


@on_every_processor
def test_points_lie_on_their_pixels_rays(start, stub):
    stub.raw = np.random.default_rng(0).uniform(1, 50, NETWORK)
    rig = start().listen_to_clouds()
    rig.node.set_parameters({"point_cloud_downsample_factor": 4})
    v, u = np.mgrid[:70:4, :126:4]
    z = stub.raw[v, u] * (200 + 250) / 2 / 300
    expected = np.stack([(u - 63) * z / 200, (v - 35) * z / 250, z], axis=-1)
    np.testing.assert_allclose(points_of(rig.cloud(focal=(400.0, 500.0))), expected, rtol=1e-5)


@on_every_processor
@pytest.mark.parametrize("size", [(140, 252), (111, 200), (20, 36)], ids=str)
def test_colour_is_a_bilinear_resize_in_bgr_and_black_where_there_is_no_point(start, stub, size):
    stub.sky = (np.arange(NETWORK[0]) < 9)[:, None]
    rig = start(point_cloud_downsample_factor=3).listen_to_clouds()
    pixels = PIXELS[: size[0], : size[1]]
    expected = cv2.resize(pixels, NETWORK[::-1])[::3, ::3].astype(int)
    expected[:3] = 0
    padded = np.pad(pixels.reshape(size[0], -1), ((0, 0), (0, 7)), constant_values=255)
    for stored, fields in [
        (pixels, {"data": padded.tobytes(), "step": padded.shape[1]}),
        (pixels[..., ::-1], {"encoding": "rgb8"}),
        (cv2.cvtColor(pixels, cv2.COLOR_BGR2BGRA), {"encoding": "bgra8"}),
    ]:
        colours = bytes_of(rig.cloud(stored, **fields))[..., 16:19]
        assert np.abs(colours - expected).max() <= 1, fields.get("encoding")
        assert not colours[:3].any()


def test_cloud_and_picture_are_built_after_the_depth_is_out_and_only_for_a_subscriber(start, monkeypatch):
    rig = start(enable_debug=True, write_colormap=False)
    done = []

    def note(owner, method):
        original = getattr(owner, method)
        monkeypatch.setattr(owner, method, lambda *arguments: (done.append(method), original(*arguments)))

    def steps_of_a_frame():
        done.clear()
        rig.send()
        return done

    note(rig.node.depth_publisher, "publish")
    note(CpuProcessor, "unproject")
    note(CpuProcessor, "paint")
    assert steps_of_a_frame() == ["publish"]
    rig.listen_to_clouds().listen_to_pictures()
    assert steps_of_a_frame() == ["publish", "unproject", "paint"]
    rig.node.destroy_subscription(rig.cloud_subscription)
    assert steps_of_a_frame() == ["publish", "paint"]
    rig.node.destroy_subscription(rig.picture_subscription)
    assert steps_of_a_frame() == ["publish"]
