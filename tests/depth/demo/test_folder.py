import hashlib
import json
from pathlib import Path

import pytest

from depth.demo.folder import replacing_earlier_demo
from depth.errors import DepthError

LIST = ".rosbuf-demo.json"


def write(folder, files):
    for name, text in files.items():
        (folder / name).parent.mkdir(exist_ok=True)
        (folder / name).write_text(text)


def demo(folder, files):
    with replacing_earlier_demo(folder, files) as draft:
        write(draft, files)


def contents(folder):
    files = (path for path in folder.rglob("*") if path.is_file() and path.name != LIST)
    return {str(path.relative_to(folder)): path.read_text() for path in files}


def test_a_second_demo_replaces_the_first_and_spares_what_the_user_added_or_changed(tmp_path):
    demo(tmp_path, {"demo.png": "old", "metres/0": "old", "metres/1": "old", "metres/2": "old"})
    theirs = {"notes": "mine", "metres/notes": "mine", "metres/2": "edited"}
    write(tmp_path, theirs)
    demo(tmp_path, {"demo.png": "new", "metres/0": "new"})
    assert contents(tmp_path) == {"demo.png": "new", "metres/0": "new", **theirs}


@pytest.mark.parametrize("after_a_demo", [False, True])
def test_a_users_file_in_the_way_is_named_and_nothing_changes(tmp_path, after_a_demo):
    if after_a_demo:
        demo(tmp_path, {"demo.png": "old", "metres/0": "old"})
    write(tmp_path, {"metres/0": "mine"})
    before = contents(tmp_path)
    with pytest.raises(DepthError, match=r"metres/0 is in the way.*--out"):
        demo(tmp_path, {"demo.png": "new", "metres/0": "new"})
    assert contents(tmp_path) == before


def test_a_file_that_turns_up_during_the_demo_is_spared_too(tmp_path):
    def overtaken():
        with replacing_earlier_demo(tmp_path, ["demo.png"]) as draft:
            write(draft, {"demo.png": "new"})
            write(tmp_path, {"demo.png": "mine"})

    with pytest.raises(DepthError, match=r"demo\.png is in the way"):
        overtaken()
    assert contents(tmp_path) == {"demo.png": "mine"}


def test_the_files_of_a_stored_version_1_list_are_known_and_replaced(tmp_path):
    stored = (Path(__file__).with_name("stored") / "list-1.json").read_text()
    write(tmp_path, {LIST: stored, "demo.png": "old", "metres/000000.npy": "old"})
    demo(tmp_path, {"demo.png": "new", "metres/000001.npy": "new"})
    assert contents(tmp_path) == {"demo.png": "new", "metres/000001.npy": "new"}


def test_an_interrupted_demo_leaves_the_earlier_one_whole(tmp_path):
    def interrupted():
        with replacing_earlier_demo(tmp_path, ["demo.png"]) as draft:
            write(draft, {"demo.png": "half"})
            raise KeyboardInterrupt

    demo(tmp_path, {"demo.png": "old"})
    with pytest.raises(KeyboardInterrupt):
        interrupted()
    assert contents(tmp_path) == {"demo.png": "old"}
    assert {path.name for path in tmp_path.iterdir()} == {"demo.png", LIST}


def test_the_list_cannot_claim_a_file_outside_the_folder(tmp_path):
    checksum = hashlib.sha256(b"mine").hexdigest()
    claims = {"../thesis": checksum, str(tmp_path / "thesis"): checksum}
    write(tmp_path, {"thesis": "mine", f"out/{LIST}": json.dumps({"version": 1, "sha256": claims})})
    demo(tmp_path / "out", {"demo.png": "new"})
    assert contents(tmp_path) == {"thesis": "mine", "out/demo.png": "new"}


@pytest.mark.parametrize("text", ["", "[]", '{"version": 2, "sha256": {}}', '{"version": 1, "sha256": 3}'])
def test_a_damaged_list_is_named(tmp_path, text):
    write(tmp_path, {LIST: text})
    with pytest.raises(DepthError, match=f"{LIST} is damaged or from another release"):
        demo(tmp_path, {"demo.png": "new"})


def test_a_file_in_place_of_the_folder_is_refused(tmp_path):
    write(tmp_path, {"out": "mine"})
    with pytest.raises(DepthError, match=r"cannot write to .*out.*choose another --out"):
        demo(tmp_path / "out", {})
    assert contents(tmp_path) == {"out": "mine"}
