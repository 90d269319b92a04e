import pytest

from depth.geometry import Size, focal_from_field_of_view, metres_per_unit, network_size, resize_steps


@pytest.mark.parametrize(
    ("camera", "network"),
    [
        ((1080, 1920), (280, 504)),
        ((1920, 1080), (504, 280)),
        ((480, 640), (378, 504)),
        ((287, 504), (294, 504)),  # a tie goes up
        ((3, 5), (308, 504)),
        ((1, 4000), (14, 504)),
    ],
)
def test_the_network_size_follows_the_cameras_aspect_ratio(camera, network):
    assert network_size(Size(*camera)) == network


@pytest.mark.parametrize(
    ("camera", "steps"),
    [
        ((720, 1280), [((284, 504), False), ((280, 504), False)]),
        ((480, 640), [((378, 504), False)]),
        ((375, 1242), [((152, 504), False), ((154, 504), True)]),
        ((240, 320), [((378, 504), True)]),
        ((280, 504), [((280, 504), False)]),
    ],
)
def test_resizes_shrink_by_area_and_grow_by_cubic(camera, steps):
    assert list(resize_steps(Size(*camera), network_size(Size(*camera)))) == steps


def test_a_smaller_model_has_a_smaller_longest_side():
    assert network_size(Size(1080, 1920), 224) == (126, 224)
    assert resize_steps(Size(1080, 1920), Size(126, 224)) == (((126, 224), False),)


def test_stretching_to_a_fixed_size_shrinks_one_side_before_it_grows_the_other():
    assert resize_steps(Size(1080, 1920), Size(504, 504)) == (((504, 504), False),)
    assert resize_steps(Size(100, 2000), Size(280, 504)) == (((100, 504), False), ((280, 504), True))


def test_scale_depends_on_the_field_of_view_not_on_the_resolution():
    network = Size(280, 504)
    assert metres_per_unit(600, 600, network, network) == 2
    assert metres_per_unit(1200, 1200, Size(560, 1008), network) == 2


def test_a_right_angle_of_view_is_a_focal_length_of_half_the_width():
    assert focal_from_field_of_view(90, 640) == pytest.approx(320)
