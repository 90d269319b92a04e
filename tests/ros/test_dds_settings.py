"""What can be said of DDS and the bridge without a network."""

import subprocess
import sys

import pytest

import rosbuf
from rosbuf.tools.routes import Echoes, Source, common_source
from rosbuf.transport.rmw import dds_names, dds_settings


def run_without(module, code):
    hiding = f"import sys; sys.modules[{module!r}] = None\n{code}"
    return subprocess.run([sys.executable, "-c", hiding], capture_output=True, text=True, timeout=60)


def test_names_are_spelt_as_ros_spells_them():
    assert dds_names.dds_topic("/camera/image") == "rt/camera/image"
    assert dds_names.dds_type("sensor_msgs/msg/Image") == "sensor_msgs::msg::dds_::Image_"
    assert dds_names.ros_type("my_msgs::msg::dds_::Odd__") == "my_msgs/msg/Odd_"
    assert dds_names.ros_topic("rq/node/get_parametersRequest") is None


def test_user_data_matches_the_vector_of_rmw_dds_common():
    type_hash = "RIHS01_" + bytes(range(32)).hex()
    vector = b"typehash=RIHS01_000102030405060708090a0b0c0d0e0f101112131415161718191a1b1c1d1e1f;"
    assert dds_names.user_data(typehash=type_hash) == vector
    assert dds_names.parse_user_data(vector + b"bufbe=cpu:,cuda:;\xff\0")["typehash"] == type_hash


@pytest.mark.parametrize(("distribution", "gid_bytes"), [("kilted", 16), ("humble", 24)])
def test_the_node_list_has_the_distributions_gid_length(distribution, gid_bytes):
    nodes = dds_names.NodeList(distribution)
    cdr = nodes.encode(b"p" * 16, "/robot", "eye", [b"r" * 16], [b"w" * 16])
    assert bytes(cdr[4 : 8 + gid_bytes]) == (b"p" * 16).ljust(gid_bytes, b"\0") + b"\1\0\0\0"
    assert nodes.decode(cdr) == {b"r" * 16: "/robot/eye", b"w" * 16: "/robot/eye"}
    assert nodes.decode(cdr[:-9]) == {}


@pytest.mark.parametrize(
    ("environment", "multicast", "peers"),
    [
        ({}, True, 0),
        ({"ROS_STATIC_PEERS": "a; b;"}, True, 2),
        ({"ROS_AUTOMATIC_DISCOVERY_RANGE": "LOCALHOST", "ROS_STATIC_PEERS": "a"}, False, 2),
        ({"ROS_AUTOMATIC_DISCOVERY_RANGE": "OFF", "ROS_STATIC_PEERS": "a"}, False, 0),
        ({"ROS_AUTOMATIC_DISCOVERY_RANGE": "SYSTEM_DEFAULT", "ROS_STATIC_PEERS": "a"}, True, 0),
        ({"ROS_AUTOMATIC_DISCOVERY_RANGE": "SUBNET", "ROS_LOCALHOST_ONLY": "1"}, False, 1),
    ],
)
def test_the_discovery_range_decides_multicast_and_peers(environment, multicast, peers):
    configuration = dds_settings.configuration(environment)
    assert ("<AllowMulticast>false" not in configuration) == multicast
    assert configuration.count("<Peer ") == peers


def test_an_unknown_discovery_range_is_refused_with_the_choices():
    with pytest.raises(rosbuf.ConfigurationError, match=r"cannot be 'near'.*LOCALHOST"):
        dds_settings.configuration({"ROS_AUTOMATIC_DISCOVERY_RANGE": "near"})


def test_without_cyclonedds_the_error_names_the_extra_and_the_bridge():
    result = run_without("cyclonedds", "import rosbuf; rosbuf.Node('n', rmw='rmw_fastrtps_cpp')")
    last_line = result.stderr.splitlines()[-1]
    assert all(part in last_line for part in ("MissingExtraError", ".[dds]", "Jetson", "rosbuf bridge"))


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [(["--to-ros", "/a"], "rclpy"), ([], "nothing to relay"), (["--from-ros", "a b"], "not a valid topic")],
)
def test_a_bridge_that_cannot_start_says_why_in_one_line(arguments, cause):
    code = f"import runpy; sys.argv[1:] = {['bridge', *arguments]}; runpy.run_module('rosbuf')"
    result = run_without("rclpy", code)
    (line,) = result.stderr.splitlines()
    assert (result.returncode, line[:7]) == (1, "error: ")
    assert cause in line


def test_the_bridge_asks_for_what_every_publisher_can_give():
    assert common_source([Source("t", True, 1), Source("t", True, 2)]) == Source("t", True, 3)
    assert common_source([Source("t", True, 1), Source("t", False, 0)]) == Source("t", False, 0)
    with pytest.raises(rosbuf.MessageError, match="different types, t and u"):
        common_source([Source("u", True, 0), Source("t", True, 0)])


def test_each_sent_message_excuses_one_echo_and_lost_echoes_are_forgotten():
    echoes = Echoes()
    for cdr in (b"lost", b"same", b"same"):
        echoes.expect(cdr)
    heard = [b"other", b"same", b"lost", b"same", b"same"]
    assert [echoes.is_echo(cdr) for cdr in heard] == [False, True, False, True, False]
