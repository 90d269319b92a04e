import pytest

from rosbuf import ConfigurationError
from rosbuf.tools._children import printable, start_users_command


@pytest.mark.parametrize(
    ("program", "cure"),
    [
        ("missing", "check the name"),
        ("node.py", "write `python node.py`"),
        ("my node.py", "write `python 'my node.py'`"),
        ("python node.py", "each argument as a word of its own"),
        ("MODEL=small", "put `env` before it"),
    ],
)
def test_a_command_that_cannot_start_gets_the_cure_that_fits(tmp_path, monkeypatch, program, cure):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "my node.py").touch()
    with pytest.raises(ConfigurationError, match=cure):
        start_users_command([program])


def test_other_programs_words_cannot_steer_the_terminal():
    assert printable("é\x1b[2J\n") == "é\\x1b[2J\\n"
