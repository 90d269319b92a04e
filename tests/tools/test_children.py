import sys

import pytest

from rosbuf import ConfigurationError
from rosbuf.tools._children import start_users_command
from tests.tools.programs import faked, is_running, run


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


_INTERRUPTED_AT_THE_START = """
import signal, subprocess, sys
from rosbuf.tools import _children
start = _children.start_users_command

def interrupted(command, **options):
    child = start(command, **options | {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL})
    print(child.pid)
    signal.raise_signal(signal.SIGINT)
    return child

_children.start_users_command = interrupted
from rosbuf.tools.cli import main
main()
"""


@pytest.mark.parametrize("tool", [["trace"], ["verify", "--input", "a", "--output", "b"]])
def test_an_interrupt_while_the_command_is_being_started_ends_it_too(tool):
    result = run(sys.executable, "-c", _INTERRUPTED_AT_THE_START, *tool, "--", "sleep", "200", env=faked())
    assert not is_running(int(result.stdout))
    assert "Traceback" not in result.stderr
