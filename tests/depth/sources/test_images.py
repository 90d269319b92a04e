"""An image, or a folder of them, as a source of frames."""

import os
import struct
import zlib

import cv2
import numpy as np
import pytest

from depth.geometry import Size
from depth.sources import open_source
from depth.sources.base import Unreadable
from tests.depth.clip import draw_frame
from tests.depth.sources.drives import pixels_of


def write_grey(path, level):
    path.write_bytes(cv2.imencode(path.suffix, np.full((4, 6), level, np.uint8))[1])


def frames_in(path):
    return list(open_source(path, path.parent).frames())


def test_a_folder_is_read_in_natural_order_past_stray_and_hidden_files(tmp_path):
    names = ["1.png", "02.PNG", "10.png", "a.png", "a2.bmp", "A10.png", os.fsdecode(b"caf\xe9.png")]
    for level, name in enumerate(names):
        write_grey(tmp_path / name, level)
    for stray in ("notes.txt", "Thumbs.db", "index.db3", "metadata.txt", "._a.png", ".DS_Store"):
        (tmp_path / stray).write_text("not an image")
    (tmp_path / "folder.png").mkdir()
    source = open_source(tmp_path, tmp_path)
    assert [(frame.name, frame.image.data[0]) for frame in source.frames()] == [
        (name[:-4], level) for level, name in enumerate(names)
    ]
    assert source.notes == [
        "Passing over what is not a known kind of image: index.db3, metadata.txt, notes.txt and 1 more."
    ]


def test_images_that_share_a_stem_get_different_names(tmp_path):
    for name in ("a.bmp", "a.png", "a.png.jpg"):
        write_grey(tmp_path / name, 1)
    assert [frame.name for frame in frames_in(tmp_path)] == ["a.bmp", "a.png", "a.png.jpg"]


@pytest.mark.parametrize("suffix", [".png", ".tiff"])
@pytest.mark.parametrize("bits", [8, 16])
@pytest.mark.parametrize("colour", [(70,), (10, 20, 30), (10, 20, 30, 255)], ids=["grey", "colour", "alpha"])
def test_grey_alpha_and_16_bits_give_the_same_colours(tmp_path, suffix, bits, colour):
    stored = np.full((3, 5, len(colour)), colour, f"uint{bits}") * (257 if bits == 16 else 1)
    cv2.imwrite(str(tmp_path / f"a{suffix}"), stored)
    [frame] = frames_in(tmp_path)
    np.testing.assert_array_equal(pixels_of(frame), np.full((3, 5, 3), colour[:3]))


def with_orientation(content, orientation):
    exif = b"MM\0*" + struct.pack(">IHHHIHHI", 8, 1, 0x0112, 3, 1, orientation, 0, 0)
    if content.startswith(b"\xff\xd8"):
        return content[:2] + b"\xff\xe1" + struct.pack(">H", len(exif) + 8) + b"Exif\0\0" + exif + content[2:]
    chunk = struct.pack(">I", len(exif)) + b"eXIf" + exif + struct.pack(">I", zlib.crc32(b"eXIf" + exif))
    return content[:33] + chunk + content[33:]


@pytest.mark.parametrize("suffix", [".jpg", ".png"])
@pytest.mark.parametrize(("orientation", "turns"), [(1, 0), (8, 1), (3, 2), (6, 3)])
def test_a_photo_is_turned_upright(tmp_path, suffix, orientation, turns):
    stored = np.zeros((16, 32, 3), np.uint8)
    stored[:8, :8] = 255
    content = with_orientation(cv2.imencode(suffix, stored)[1].tobytes(), orientation)
    (tmp_path / f"a{suffix}").write_bytes(content)
    np.testing.assert_allclose(pixels_of(frames_in(tmp_path)[0]), np.rot90(stored, turns), atol=8)


def test_an_unreadable_image_costs_only_its_frame(tmp_path):
    photo = cv2.imencode(".jpg", draw_frame(0, Size(90, 160)))[1].tobytes()
    for name, content in {"a": b"", "b": b"text", "c": photo[: len(photo) // 2], "f": photo}.items():
        (tmp_path / f"{name}.jpg").write_bytes(content)
    (tmp_path / "d.jpg").symlink_to("gone.jpg")
    os.mkfifo(tmp_path / "e.jpg")
    *bad, good = frames_in(tmp_path)
    assert [(type(each), each.name) for each in bad] == [(Unreadable, name) for name in "abcde"]
    assert all(f"{each.name}.jpg" in each.reason for each in bad)
    assert pixels_of(good).shape == (90, 160, 3)
