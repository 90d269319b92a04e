"""Fixtures that start processes with real rclpy."""

import pytest

from tests.rclpy_peer.peers import RosProcess, StockNode
from tests.transport.rmw import loopback


@pytest.fixture(autouse=True)
def _only_on_loopback():
    if not loopback.inside():
        pytest.skip("needs rclpy and a network namespace; run `make test-ros`")


@pytest.fixture
def ros_python(tmp_path):
    """Runs .venv-ros's Python with the given arguments and environment variables."""
    started = []

    def start(*arguments, **environment):
        started.append(RosProcess(arguments, environment, tmp_path / f"errors-{len(started)}"))
        return started[-1]

    yield start
    for each in started:
        each.kill()
        print(each.errors())


@pytest.fixture
def start_stock(ros_python):
    return lambda **environment: StockNode(ros_python("-m", "tests.rclpy_peer.stock", **environment))


@pytest.fixture
def stock(start_stock):
    return start_stock()


@pytest.fixture
def bridge(ros_python):
    return lambda *arguments: ros_python("-m", "rosbuf", "bridge", *arguments)
