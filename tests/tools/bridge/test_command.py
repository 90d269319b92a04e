"""tests/rclpy_peer runs the bridge with real rclpy."""

import sys

import pytest

from tests.tools.programs import run

WITHOUT_RCLPY = "import runpy, sys; sys.modules['rclpy'] = None; runpy.run_module('rosbuf')"


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [(["--to-ros", "/a"], "rclpy"), ([], "nothing to relay"), (["--from-ros", "a b"], "not a valid topic")],
)
def test_a_bridge_that_cannot_start_says_why_in_one_line(arguments, cause):
    result = run(sys.executable, "-c", WITHOUT_RCLPY, "bridge", *arguments)
    (line,) = result.stderr.splitlines()
    assert (result.returncode, line[:7]) == (1, "error: ")
    assert cause in line
