"""The standard classes are built on first use, yet `import *`, editors and type checkers see them."""

import runpy
from pathlib import Path

import rosbuf


def test_a_star_import_brings_the_standard_types_and_hides_nothing_of_rosbufs():
    names = {}
    exec("from rosbuf import *\nfrom rosbuf.msg import *", names)
    assert (names["Image"], names["load"]) == (rosbuf.msg.Image, rosbuf.msg.load)
    assert all(names[name] is getattr(rosbuf, name) for name in rosbuf.__all__)


def test_dir_lists_every_type_for_completion():
    assert {"Image", "Time", "ExperimentalTensor", "image_from", "load"} <= set(dir(rosbuf.msg))


def test_the_stub_is_what_its_script_writes():
    script = runpy.run_path(str(Path(__file__).parents[2] / "tools" / "write_message_stub.py"))
    assert Path(rosbuf.msg.__file__).with_name(script["STUB"].name).read_text() == script["stub"]()
