import signal
import subprocess
import sys

import pytest

from depth.errors import DepthError
from rosbuf import ConfigurationError
from rosbuf._support.children import python_command
from rosbuf._support.command import run_command

COMMANDS = ["rosbuf", "rosbuf_depth"]
ON_IMPORTING_NUMPY = """
import signal, sys

class Finder:
    def find_spec(self, name, *rest):
        if name == "numpy":
            {action}

signal.signal(signal.SIGINT, signal.default_int_handler)
sys.meta_path.insert(0, Finder())
import _rosbuf_commands
_rosbuf_commands.{command}()
"""


def start(command, action):
    code = ON_IMPORTING_NUMPY.format(action=action, command=command)
    return subprocess.run(python_command(f"exec({code!r})"), capture_output=True, text=True)


@pytest.mark.parametrize(
    ("error", "ending"),
    [
        (ConfigurationError("cause; cure"), "error: cause; cure"),
        (DepthError("cause; cure"), "error: cause; cure"),
        (OSError(28, "No space left on device"), "error: [Errno 28] No space left on device"),
        (DepthError("no topic /é\x1b[2J\n; cure"), "error: no topic /é\\x1b[2J\\n; cure"),
        (KeyboardInterrupt(), 130),
    ],
)
def test_a_command_ends_without_a_traceback(monkeypatch, error, ending):
    def app(prog_name):
        raise error

    monkeypatch.setattr(sys, "stdout", None)
    with pytest.raises(SystemExit) as caught:
        run_command(app, "name")
    assert caught.value.code == ending


@pytest.mark.parametrize("command", COMMANDS)
def test_an_interrupt_during_the_first_imports_prints_nothing(command):
    done = start(command, "signal.raise_signal(signal.SIGINT)")
    assert (done.returncode, done.stderr) == (-signal.SIGINT, "")


@pytest.mark.parametrize("command", COMMANDS)
def test_a_package_that_is_missing_at_the_start_is_one_line(command):
    done = start(command, "raise ImportError('it is not installed')")
    assert (done.returncode, done.stderr) == (1, "error: it is not installed\n")
