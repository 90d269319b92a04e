"""Runs `rosbuf-depth` as a user would."""

import subprocess
import sys

COMMAND = [sys.executable, "-m", "depth"]


def rosbuf_depth(*arguments, cwd=None):
    return subprocess.run([*COMMAND, *map(str, arguments)], capture_output=True, text=True, cwd=cwd)


def assert_one_error_line(result, message):
    assert result.returncode == 1
    assert result.stdout == ""
    assert result.stderr.startswith("error: ")
    assert result.stderr.count("\n") == 1, result.stderr
    assert message in result.stderr
