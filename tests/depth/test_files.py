import cv2
import numpy as np
import pytest

from depth.errors import DepthError
from depth.geometry import Size
from depth.results import ResultWriter, colour_depth
from depth.sample_clip import draw_frame, write_clip
from depth.sources import open_source


def write_grey(path, level):
    cv2.imwrite(str(path), np.full((4, 6), level, np.uint8))


def test_a_folder_gives_its_images_in_order_and_passes_over_other_files(tmp_path):
    write_grey(tmp_path / "b.PNG", 2)
    write_grey(tmp_path / "a.png", 1)
    (tmp_path / "notes.txt").write_text("not an image")
    (tmp_path / "._a.png").write_text("nor this")
    source = open_source(tmp_path)
    assert [frame[0, 0].tolist() for frame in source.frames()] == [[1, 1, 1], [2, 2, 2]]
    assert [source.frame_name(index) for index in range(source.frame_count)] == ["a", "b"]


def test_images_that_share_a_stem_get_different_names(tmp_path):
    write_grey(tmp_path / "a.bmp", 1)
    write_grey(tmp_path / "a.png", 2)
    source = open_source(tmp_path)
    assert (source.frame_name(0), source.frame_name(1)) == ("a.bmp", "a.png")


def test_a_video_gives_every_frame_in_order(tmp_path):
    size = Size(96, 128)
    write_clip(tmp_path / "12:30.avi", 5, size)
    source = open_source(tmp_path / "12:30.avi")
    drawn = np.array([draw_frame(index, size) for index in range(5)], float)
    nearest = [np.abs(drawn - frame).mean(axis=(1, 2, 3)).argmin() for frame in source.frames()]
    assert nearest == list(range(source.frame_count)) == [0, 1, 2, 3, 4]


def test_a_folder_without_images_is_refused(tmp_path):
    with pytest.raises(DepthError, match="holds no images"):
        open_source(tmp_path)


def test_previews_show_near_as_red_far_as_blue_and_invalid_as_black():
    metres = np.geomspace(1, 100, 200, dtype=np.float32)[None]
    metres[0, 100] = np.nan
    blue, _, red = colour_depth(metres)[0].T.astype(int)
    assert red[20] > blue[20] + 100
    assert blue[180] > red[180] + 100
    assert red[100] == blue[100] == 0
    assert not colour_depth(np.full((2, 2), np.nan, np.float32)).any()


def test_a_failed_background_write_is_reported(tmp_path):
    writer = ResultWriter(tmp_path)
    (tmp_path / "metres" / "frame.npy").mkdir()
    writer.write("frame", np.zeros((2, 2, 3), np.uint8), np.ones((2, 2), np.float32))
    with pytest.raises(DepthError, match="cannot write to"):
        writer.finish()
