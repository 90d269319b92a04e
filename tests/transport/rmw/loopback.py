"""Keeps DDS, which listens on every interface, away from the network.

`python -m tests.transport.rmw.loopback COMMAND...` runs COMMAND with only loopback and its own /dev/shm.
"""

import ctypes
import fcntl
import functools
import os
import socket
import struct
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[3]
_UNSHARE = ["unshare", "--map-root-user", "--net", "--mount"]
_INSIDE = "ROSBUF_TEST_ON_LOOPBACK"
_USERS_SETTINGS = ("ROS_", "RMW_", "CYCLONEDDS_", "FASTDDS_", "FASTRTPS_", "AMENT_", "PYTHONPATH")
_SET_INTERFACE_FLAGS, _UP = 0x8914, 1


def inside():
    return _INSIDE in os.environ


@functools.cache
def _why_not():
    try:
        return subprocess.run([*_UNSHARE, "true"], capture_output=True, text=True).stderr.strip()
    except FileNotFoundError:
        return "unshare is not installed"


def on_loopback(test):
    """Runs the test by a pytest of its own in such a namespace."""

    @functools.wraps(test)
    def run(**fixtures):
        if inside():
            return test(**fixtures)
        if reason := _why_not():
            pytest.skip(f"cannot make a network namespace: {reason}")
        name = os.environ["PYTEST_CURRENT_TEST"].rpartition(" ")[0]
        command = [*_entering(), sys.executable, "-m", "pytest", "-q", "-p", "no:cacheprovider", name]
        result = subprocess.run(
            command, cwd=ROOT, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True
        )
        if result.returncode or "1 passed" not in result.stdout:
            pytest.fail(result.stdout, pytrace=False)
        return None

    return run


def _entering():
    return [*_UNSHARE, sys.executable, "-m", "tests.transport.rmw.loopback", "--unshared"]


def _set_up_and_run(command):
    with socket.socket() as control:
        fcntl.ioctl(control, _SET_INTERFACE_FLAGS, struct.pack("16sH22x", b"lo", _UP))
    # Fast DDS names shared memory after ports, which another namespace may be using too.
    if ctypes.CDLL(None).mount(b"tmpfs", b"/dev/shm", b"tmpfs", 0, None):
        sys.exit("error: cannot mount a /dev/shm for the tests")
    environment = {name: value for name, value in os.environ.items() if not name.startswith(_USERS_SETTINGS)}
    os.execvpe(command[0], command, environment | {_INSIDE: "1"})


if __name__ == "__main__":
    if sys.argv[1] == "--unshared":
        _set_up_and_run(sys.argv[2:])
    if _why_not():
        sys.exit(f"error: these tests need a network namespace, and none can be made: {_why_not()}")
    os.execvp(_UNSHARE[0], [*_entering(), *sys.argv[1:]])
