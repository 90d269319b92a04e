import os

import pytest

from depth.errors import DepthError
from depth.sources import open_source
from depth.sources.base import BagChoice


@pytest.mark.parametrize(
    ("name", "choice", "message"),
    [
        ("absent.mp4", {}, "absent.mp4: No such file"),
        ("absent.mcap", {}, "absent.mcap: No such file"),
        ("junk.mp4", {}, "junk.mp4 as a video"),
        ("notes.txt", {}, "notes.txt is text"),
        ("pipe", {}, "is a pipe"),
        (".", {}, "holds no images"),
        ("junk.mp4", {"image_topic": "/image"}, "not a rosbag2; leave out --image-topic"),
    ],
)
def test_what_is_no_input_is_refused(tmp_path, name, choice, message):
    (tmp_path / "junk.mp4").write_text("not a video")
    (tmp_path / "notes.txt").write_text("not a video\n" * 1000)
    os.mkfifo(tmp_path / "pipe")
    with pytest.raises(DepthError, match=message):
        open_source(tmp_path / name, tmp_path, BagChoice(**choice))
