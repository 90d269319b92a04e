"""A rosbag2 as a source of frames."""

import pytest

from depth.sources.base import Unreadable
from tests.depth.bags import SECOND, compressed, image, info, write_bag
from tests.depth.sources.drives import IMAGES, INFOS, drive, expected, seen


@pytest.mark.parametrize("bare", [False, True], ids=["folder", "file"])
@pytest.mark.parametrize(
    ("storage", "compression"),
    [*((s, c) for s in ("mcap", "db3") for c in (None, "FILE", "MESSAGE")), ("mcap", "STORAGE")],
)
def test_each_frame_comes_with_its_own_calibration(tmp_path, read, storage, compression, bare):
    bag = write_bag(tmp_path / "bag", drive(range(5)), storage, compression)
    source = read(next(bag.glob("bag.*")) if bare else bag)
    assert seen(source) == expected(range(5))
    assert [(f.name, f.stamp_ns) for f in source.frames()][3] == ("000003", SECOND + 3)
    assert source.frame_count == 5
    assert source.frames_per_second == pytest.approx(20, rel=0.01)
    assert source.notes == [f"Reading {IMAGES} with {INFOS}."]


def test_a_damaged_message_costs_only_its_frame(tmp_path, read):
    broken = compressed(9)
    broken.data = broken.data[:20]
    messages = [compressed(1), b"\0\1\0\0junk", broken, compressed(4)]
    records = [(f"{IMAGES}/compressed", at, message) for at, message in enumerate(messages)]
    first, junk, cut, last = read(write_bag(tmp_path / "bag", [*records, (INFOS, 0, info(5))])).frames()
    assert (first.image.data[0], last.image.data[0], last.name) == (1, 4, "000003")
    assert junk == Unreadable("000001", f"a message on {IMAGES}/compressed is damaged, or not in CDR")
    assert "cut short" in cut.reason


@pytest.mark.parametrize(
    ("image_stamps", "infos", "focals"),
    [
        pytest.param([1, 2, 3], [(-50, 7, 10)], [10, 10, 10], id="latched"),
        pytest.param([1, 2, 3], [(50, 7, 10), (51, 8, 11)], [10, 10, 10], id="late"),
        pytest.param([1, 2, 3], [(-50, 7, 10), (1.3, 8, 11)], [10, 10, 11], id="recalibrated"),
        pytest.param([1, 2, 3], [(0.9, 1, 10), (1.9, 2, 11), (2.9, 3, 12)], [10, 11, 12], id="lagging"),
        pytest.param([0, 0, 0], [(0.01, 0, 10), (1.01, 0, 11), (2.01, 0, 12)], [10, 11, 12], id="zero"),
        pytest.param([5, 5, 5], [(0.01, 5, 10), (0.99, 5, 11), (2.01, 5, 12)], [10, 11, 12], id="repeated"),
        pytest.param([1, 2, 1], [(0, 1, 10), (1, 2, 11), (2, 1, 12)], [10, 11, 12], id="looped"),
    ],
)
def test_an_image_gets_the_calibration_in_force(tmp_path, read, image_stamps, infos, focals):
    records = [(IMAGES, at, image(at, stamp)) for at, stamp in enumerate(image_stamps)]
    records += [(INFOS, seconds, info(focal, stamp)) for seconds, stamp, focal in infos]
    assert seen(read(write_bag(tmp_path / "bag", records))) == list(enumerate(focals))
