"""The truth must itself be true."""

import dataclasses
import math

import numpy as np
import pytest

from depth.demo import rendering
from depth.demo.recording import plan_shots
from depth.demo.rendering import render
from depth.demo.scenes import (
    FIRST_TRAINING_SCENE,
    PARAPET_HEIGHT,
    TERRACE_RADIUS,
    Camera,
    Solid,
    make_scene,
)
from depth.geometry import Size
from tests.depth.demo.world import pixel_points, to_world

SIZE = Size(91, 161)


def distance_from_surface(solid, points):
    flat = (points[:, 0] - solid.x + 1j * (points[:, 1] - solid.y)) * np.exp(-1j * solid.turn)
    up = abs(points[:, 2] - solid.height / 2)
    if solid.shape == "sphere":
        return abs(np.hypot(abs(flat), up) - solid.radius)
    out = abs(flat) if solid.shape == "cylinder" else np.maximum(abs(flat.real), abs(flat.imag))
    return abs(np.maximum(out - solid.radius, up - solid.height / 2))


@pytest.mark.parametrize("shape", ["box", "sphere", "cylinder"])
def test_a_solid_straight_ahead_is_as_far_as_a_tape_would_measure(shape):
    solid = Solid(shape, x=5, y=0, radius=1, height=2, turn=0, colour=(1, 0, 0))
    scene = dataclasses.replace(make_scene(0), solids=(solid,))
    rgb, metres = render(scene, Camera(SIZE, focal=100, x=0, y=0, height=1, heading=0, pitch=0))
    assert metres[45, 80] == pytest.approx(4)
    assert rgb[45, 80, 0] > 5 * int(rgb[45, 80, 2])
    assert metres[85, 0] == pytest.approx(100 * 1 / 40)  # the ground, along the axis and not the ray
    assert metres[0, 0] == math.inf


@pytest.mark.parametrize(("number", "degrees"), [(0, 45), (1, 70), (2, 100)])
def test_every_pixel_lies_on_a_surface_of_the_scene(number, degrees):
    scene = make_scene(number)
    camera = scene.camera(3.0, SIZE, degrees)
    metres = render(scene, camera).metres
    points = to_world(camera, pixel_points(camera, metres))[np.isfinite(metres)]
    on_solid = np.min([distance_from_surface(solid, points) for solid in scene.solids], axis=0) < 1e-3
    on_ground = abs(points[:, 2]) < 1e-3
    at_rim = abs(np.hypot(points[:, 0], points[:, 1]) - TERRACE_RADIUS) < 1e-3
    on_parapet = at_rim & (points[:, 2] < PARAPET_HEIGHT + 1e-3)
    assert (on_solid | on_ground | on_parapet).all()
    assert min(on_solid.sum(), on_ground.sum(), on_parapet.sum()) > 50


@pytest.mark.parametrize("number", range(4))
def test_tracing_only_each_solids_window_loses_nothing(monkeypatch, number):
    scene = make_scene(number)
    camera = scene.camera(0, SIZE, 100)
    quick = render(scene, camera)
    monkeypatch.setattr(rendering._Canvas, "_window", lambda self, corners: (slice(None), slice(None)))
    whole = render(scene, camera)
    assert np.array_equal(quick.metres, whole.metres)
    assert np.array_equal(quick.rgb, whole.rgb)


def test_the_camera_moves_and_never_comes_close_to_a_solid():
    for number in range(20):
        scene = make_scene(number)
        cameras = [scene.camera(seconds, SIZE, 60) for seconds in range(42)]
        assert len({(camera.x, camera.height, camera.pitch) for camera in cameras}) == len(cameras)
        gaps = [math.hypot(c.x - s.x, c.y - s.y) - s.reach for c in cameras for s in scene.solids]
        assert min(gaps) > 1.5


@pytest.mark.parametrize("frames", [1, 5, 7, 24, 1000])
def test_the_demos_shots_cover_each_frame_once_and_none_was_trained_on(frames):
    shots = plan_shots(frames)
    assert [frame for shot in shots for frame in shot.frames] == list(range(frames))
    assert all(shot.frames and shot.scene < FIRST_TRAINING_SCENE for shot in shots)
    assert len({shot.field_of_view for shot in shots}) == len(shots)
