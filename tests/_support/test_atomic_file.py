import pytest

from rosbuf._support.atomic_file import atomic_file, partial_files


def test_a_failed_write_leaves_the_old_file_and_nothing_else(tmp_path):
    (tmp_path / "file").write_bytes(b"old")
    with pytest.raises(KeyboardInterrupt), atomic_file(tmp_path / "file"):
        raise KeyboardInterrupt
    assert [file.read_bytes() for file in tmp_path.iterdir()] == [b"old"]


def test_a_name_may_be_as_long_as_the_file_system_allows(tmp_path):
    with atomic_file(tmp_path / ("n" * 255)) as file:
        file.write(b"new")
    assert [file.read_bytes() for file in tmp_path.iterdir()] == [b"new"]


def test_an_owner_finds_only_its_own_unfinished_files(tmp_path):
    with atomic_file(tmp_path / "a", "one"), atomic_file(tmp_path / "b", "other"):
        assert len(partial_files(tmp_path, "one")) == 1
    assert partial_files(tmp_path, "one") == []
