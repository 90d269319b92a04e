import pytest

from depth.errors import DepthError
from depth.pipeline.camera import check_given_focal
from depth.pipeline.settings import RunSettings


@pytest.mark.parametrize(
    ("given", "message"),
    [
        ({"focal": 5}, "--focal means a focal length of 5 px.*640 pixels wide.*not in millimetres"),
        ({"focal": 1e300}, "--focal means"),
        ({"hfov": 179}, "--hfov means.*in degrees"),
    ],
)
def test_a_focal_length_that_no_camera_has_is_refused_by_its_option(given, message):
    with pytest.raises(DepthError, match=message):
        check_given_focal(RunSettings("in", "out", **given), 640)


@pytest.mark.parametrize("given", [{}, {"focal": 32}, {"hfov": 1}, {"hfov": 168}])
def test_a_very_wide_or_narrow_lens_is_taken(given):
    check_given_focal(RunSettings("in", "out", **given), 640)
