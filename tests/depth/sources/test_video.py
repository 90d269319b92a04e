"""A video as a source of frames."""

import os

import numpy as np
import pytest

from depth.geometry import Size
from depth.sources import open_source
from tests.depth.clip import draw_frame, write_clip
from tests.depth.sources.drives import pixels_of


@pytest.mark.parametrize("name", ["12:30.avi", os.fsdecode(b"caf\xe9.avi")], ids=["colon", "not-utf8"])
def test_a_video_gives_every_frame_in_order(tmp_path, name):
    size = Size(96, 128)
    write_clip(tmp_path / "clip.avi", 5, size)
    source = open_source((tmp_path / "clip.avi").rename(tmp_path / name), tmp_path)
    drawn = np.array([draw_frame(index, size) for index in range(5)], float)
    nearest = [np.abs(drawn - pixels_of(frame)).mean(axis=(1, 2, 3)).argmin() for frame in source.frames()]
    assert nearest == list(range(source.frame_count)) == [0, 1, 2, 3, 4]
    assert not source.notes


def test_a_video_that_was_cut_short_says_so(tmp_path):
    clip = tmp_path / "clip.avi"
    write_clip(clip, 20, Size(96, 128))
    clip.write_bytes(clip.read_bytes()[: clip.stat().st_size // 2])
    source = open_source(clip, tmp_path)
    count = len(list(source.frames()))
    assert source.notes == [f"Only {count} of 20 frames could be decoded; the video may be cut short."]
