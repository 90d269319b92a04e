import time

import pytest

from depth.pairing import CalibrationPairing
from rosbuf.msg import CameraInfo, Image
from tests.depth.rig import header_at


@pytest.fixture
def play(monkeypatch):
    """Plays "i1 c1 ..." (image or CameraInfo, then a stamp; I is a larger image, t a long silence,
    s a pause of the whole process, after which its timer fires first).

    The result is the same list, with each pair put in where it was delivered as "image:info".
    """

    def play(script):
        told = []
        pairing = CalibrationPairing(
            lambda image, info: told.append(f"{image.header.stamp.sec}:{info.header.stamp.sec}"),
            lambda: told.append("lost"),
        )
        for word in script.split():
            told.append(word)
            if word == "t":
                for _ in range(3):
                    pairing.check_patience()
            elif word == "s":
                monkeypatch.setattr(time, "monotonic", lambda now=time.monotonic: now() + 60)
                pairing.check_patience()
            elif word[0] == "c":
                pairing.add_info(CameraInfo(header=header_at(int(word[1:]))))
            else:
                pairing.add_image(Image(header=header_at(int(word[1:])), width=ord(word[0])))
        return " ".join(told)

    return play


STORIES = {
    "info first": "c1 i1 1:1 c2 i2 2:2",
    "image first": "i1 c1 1:1 i2 c2 2:2",
    "infos ahead": "c1 c2 c3 i1 1:1 i3 3:3",
    "one info lost": "i1 c1 1:1 i2 i3 2:1 3:1 c3 i4 c4 4:4",
    "one image lost": "i1 c1 1:1 c2 i3 c3 3:3",
    "sent once": "c1 i5 t 5:1 i6 6:1 i7 7:1",
    "held up between the two": "c1 i1 1:1 i2 s c2 2:2",
    "never stamped": "c0 i5 c0 i6 5:0 6:0 c0 i7 7:0",
    "a later clock": "i1 c901 i2 c902 2:901 i3 3:901",
    "a new size waits for its calibration": "c1 i5 t 5:1 I6 c6 6:6",
    "a bag loops": "c8 i8 8:8 i1 c1 1:1",
    "no calibration, then one": "i1 i2 lost t c3 i3 3:3",
    "a late first calibration": "i1 t c1 1:1",
}


@pytest.mark.parametrize("story", STORIES.values(), ids=STORIES)
def test_each_image_gets_its_own_calibration_or_the_nearest_without_needless_waiting(play, story):
    assert play(" ".join(word for word in story.split() if word[0] in "iIcts")) == story
