"""A rosbag2 as a source of frames."""

import os
import shutil
import sqlite3
import tempfile
from contextlib import closing
from pathlib import Path

import numpy as np
import pytest

from depth.errors import DepthError
from depth.sources import open_source
from depth.sources.base import BagChoice, Unreadable
from tests.depth.bags import SECOND, compressed, image, info, write_bag

IMAGES, INFOS = "/camera/image_raw", "/camera/camera_info"
DEPTH = image(np.ones((4, 6), np.uint16), encoding="16UC1")


@pytest.fixture
def read(tmp_path):
    def read(path, **choice):
        """Opened twice, as the launcher and the camera do."""
        scratch = Path(tempfile.mkdtemp(dir=tmp_path))
        first, source = (open_source(path, scratch, BagChoice(**choice)) for _ in range(2))
        assert first.notes == source.notes
        return source

    return read


def drive(numbers, side=4):
    """Frame n starts with the byte n, and has the focal length 100 + n."""
    for n in numbers:
        pixels = np.random.default_rng(n).integers(0, 256, (side, side, 3), np.uint8)
        pixels[0, 0, 0] = n
        yield IMAGES, n / 20, image(pixels, stamp=SECOND + n)
        yield INFOS, n / 20 - 0.001, info(100 + n, stamp=SECOND + n)


def seen(source):
    return [(frame.image.data[0], frame.info.k[0]) for frame in source.frames()]


def expected(numbers):
    return [(n, 100 + n) for n in numbers]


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


@pytest.mark.parametrize("storage", ["mcap", "db3"])
@pytest.mark.parametrize("name", ["50% #1?", os.fsdecode(b"caf\xe9")], ids=["signs", "not-utf8"])
def test_a_bag_may_have_any_path(tmp_path, read, storage, name):
    bag = write_bag(tmp_path / "bag", drive(range(2)), storage).rename(tmp_path / name)
    assert seen(read(bag)) == seen(read(bag / "metadata.yaml")) == expected(range(2))


def split_bag(tmp_path, storage, parts):
    (tmp_path / "bag").mkdir()
    for part in range(parts):
        written = write_bag(tmp_path / f"bag_{part}", drive([part]), storage)
        shutil.move(written / f"bag_{part}.{storage}", tmp_path / "bag")
    return tmp_path / "bag"


@pytest.mark.parametrize("storage", ["mcap", "db3"])
def test_a_split_bag_is_read_in_order_without_its_metadata(tmp_path, read, storage):
    assert seen(read(split_bag(tmp_path, storage, 11))) == expected(range(11))


def test_missing_and_ruined_parts_are_named_and_the_rest_is_read(tmp_path, read):
    bag = split_bag(tmp_path, "mcap", 4)
    names = ", ".join(f"bag/bag_{part}.mcap" for part in range(4))
    (bag / "metadata.yaml").write_text(f"rosbag2_bagfile_information:\n  relative_file_paths: [{names}]")
    (bag / "bag_1.mcap").rename(bag / "unlisted.mcap")
    (bag / "bag_2.mcap").write_bytes(b"")
    source = read(bag)
    assert seen(source) == expected([0, 3])
    assert "lacks bag_1.mcap" in source.notes[0]
    assert "bag_2.mcap" in source.notes[1]


@pytest.mark.parametrize("storage", ["mcap", "db3"])
def test_definitions_that_the_recorder_did_not_find_are_not_missed(tmp_path, read, storage):
    file = write_bag(tmp_path / "bag", drive(range(3)), storage) / f"bag.{storage}"
    assert b"ros2msg" in file.read_bytes()
    file.write_bytes(file.read_bytes().replace(b"ros2msg", b"unknown"))
    source = read(file)
    assert seen(source) == expected(range(3))
    assert len(source.notes) == 1


def test_an_old_bag_needs_no_type_definitions(tmp_path, read):
    bag = write_bag(tmp_path / "bag", drive(range(3)), "db3")
    with closing(sqlite3.connect(bag / "bag.db3")) as database:
        database.executescript("DROP TABLE message_definitions; DROP TABLE schema; DROP TABLE metadata")
    assert seen(read(bag)) == expected(range(3))


@pytest.mark.parametrize(
    ("storage", "compression"),
    [("mcap", None), ("mcap", "STORAGE"), ("mcap", "FILE"), ("db3", None), ("db3", "FILE")],
)
def test_a_bag_that_was_cut_off_gives_the_frames_before_the_cut(tmp_path, read, storage, compression):
    bag = write_bag(tmp_path / "bag", drive(range(40), side=128), storage, compression)
    (bag / "metadata.yaml").unlink()
    [file] = bag.iterdir()
    left = file.read_bytes()[: file.stat().st_size * 3 // 4]
    file.write_bytes(left)
    source = read(bag)
    assert 25 <= source.frame_count <= 30
    assert seen(source) == expected(range(source.frame_count))
    assert "was cut off" in source.notes[0]
    assert list(bag.iterdir()) == [file]
    assert file.read_bytes() == left


def test_a_bag_cut_off_before_its_first_frame_says_so(tmp_path, read):
    file = write_bag(tmp_path / "bag", drive(range(2))) / "bag.mcap"
    file.write_bytes(file.read_bytes()[:200])
    with pytest.raises(DepthError, match=r"no Image .* was cut off"):
        read(file)


def test_messages_still_in_sqlites_log_are_read(tmp_path, read):
    bag = write_bag(tmp_path / "bag", drive(range(2)), "db3")
    with closing(sqlite3.connect(bag / "bag.db3", isolation_level=None)) as recorder:
        recorder.execute("PRAGMA journal_mode = WAL")
        recorder.execute("INSERT INTO messages SELECT id + 4, topic_id, timestamp + 5e9, data FROM messages")
        killed = shutil.copytree(bag, tmp_path / "killed")
    assert seen(read(killed)) == expected([0, 1, 0, 1])


def test_damage_inside_a_file_ends_that_file_with_a_note(tmp_path, read):
    file = write_bag(tmp_path / "bag", drive(range(60), side=128), "mcap", "STORAGE") / "bag.mcap"
    content = file.read_bytes()
    last_chunk = content.rindex(b"\x28\xb5\x2f\xfd")
    file.write_bytes(content[:last_chunk] + bytes(4) + content[last_chunk + 4 :])
    source = read(file)
    frames = seen(source)
    assert 40 <= len(frames) < 60
    assert frames == expected(range(len(frames)))
    assert "is damaged" in source.notes[-1]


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


def bag_of(tmp_path, topics):
    return write_bag(tmp_path / "bag", [(topic, 0, message) for topic, message in topics.items()])


STEREO = {
    "/left/image": image(1),
    "/left/camera_info": info(10),
    "/right/image/compressed": compressed(2),
    "/right/camera_info": info(20),
}
ODDLY_NAMED = {"/a": image(1, frame_id="a"), "/k1": info(10, frame_id="b"), "/k2": info(20, frame_id="c")}


@pytest.mark.parametrize(
    ("topics", "choice", "level", "focal"),
    [
        ({"/picture": image(1), "/calibration": info(10, frame_id="other")}, {}, 1, 10),
        ({"/c/image": image(1), "/c/image/compressed": compressed(2), "/c/camera_info": info(10)}, {}, 1, 10),
        (
            {
                "/a_depth/image": DEPTH,
                "/a_depth/image/compressedDepth": compressed(9, format="16UC1; compressedDepth png"),
                "/a_depth/camera_info": info(99),
                "/depth_mono": image(np.ones((4, 6), np.uint16), encoding="mono16"),
                "/depth_anything_v3/output/depth_image_debug": image(9),
                "/colour/image": image(1),
                "/colour/camera_info": info(10),
            },
            {},
            1,
            10,
        ),
        (STEREO, {"image_topic": "left/image"}, 1, 10),
        (STEREO, {"image_topic": "/right/image"}, 2, 20),
        (ODDLY_NAMED, {"info_topic": "/k2"}, 1, 20),
        (ODDLY_NAMED | {"/k3": info(30, frame_id="a")}, {}, 1, 30),
    ],
)
def test_topics_are_found_by_type_or_named(tmp_path, read, topics, choice, level, focal):
    assert seen(read(bag_of(tmp_path, topics), **choice)) == [(level, focal)]


@pytest.mark.parametrize(
    ("topics", "choice", "message"),
    [
        (STEREO, {}, "--image-topic: /left/image, /right/image/compressed$"),
        (STEREO, {"image_topic": "/rear"}, "no image messages on /rear.*/left/image"),
        (ODDLY_NAMED, {}, "--camera-info-topic: /k1, /k2$"),
        ({"/c/image": image(1), "/d/image": DEPTH, "/d/camera_info": info(9)}, {}, "cannot tell which"),
        ({"/d/image": DEPTH}, {}, r"only depth images \(/d/image\)"),
        ({INFOS: info(10)}, {}, "no Image or CompressedImage.*/camera/camera_info"),
        ({IMAGES: image(1)}, {}, "no CameraInfo.*--hfov"),
        ({IMAGES: image(1), INFOS: info(0)}, {}, "not calibrated.*--hfov"),
        ({IMAGES: image(1), INFOS: info(np.nan)}, {}, "not calibrated.*--hfov"),
    ],
)
def test_a_bag_that_leaves_doubt_is_refused_with_the_choices(tmp_path, read, topics, choice, message):
    with pytest.raises(DepthError, match=message):
        read(bag_of(tmp_path, topics), **choice)


def test_a_given_calibration_makes_the_bags_needless(tmp_path, read):
    [frame] = read(bag_of(tmp_path, ODDLY_NAMED), needs_calibration=False).frames()
    assert frame.info is None


@pytest.mark.parametrize(
    ("files", "name", "message"),
    [
        ({"a.mcap": b"junk" * 99}, "a.mcap", r"a\.mcap as a rosbag2"),
        ({"a.db3": b"junk" * 99}, "a.db3", r"a\.db3 as a rosbag2"),
        ({"a.db3": b""}, "a.db3", r"a\.db3 as a rosbag2"),
        ({"a.mcap": b"", "b.mcap": b""}, ".", r"several bags; name one of a\.mcap, b\.mcap"),
        ({"a.bag": b"#ROSBAG V2.0\n"}, "a.bag", "ROS 1 bag; convert"),
        ({"metadata.yaml": b"rosbag2_bagfile_information: {relative_file_paths: [a]}"}, ".", "the whole bag"),
    ],
)
def test_what_is_no_usable_bag_is_refused(tmp_path, read, files, name, message):
    for file, content in files.items():
        (tmp_path / file).write_bytes(content)
    with pytest.raises(DepthError, match=message):
        read(tmp_path / name)
