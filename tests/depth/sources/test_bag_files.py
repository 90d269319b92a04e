"""A rosbag2's files: whole, split, compressed, cut off or damaged."""

import os
import shutil
import sqlite3
from contextlib import closing

import pytest

from depth.errors import DepthError
from tests.depth.bags import write_bag
from tests.depth.sources.drives import drive, expected, seen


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
