"""What people used to rclpy write works, or is refused with its cause."""

import pytest

import rosbuf
from rosbuf import Parameter
from rosbuf.msg import Bool, ByteMultiArray, String
from tests.support import until


def test_a_parameter_is_made_with_or_without_its_type(nodes):
    typed = Parameter("x", Parameter.Type.DOUBLE, 1.0)
    assert typed == Parameter("x", value=1.0) == Parameter("x", 1.0)
    assert nodes(parameter_overrides=[typed]).declare_parameter("x", 0.0).value == 1.0
    assert Parameter("x", Parameter.Type.STRING_ARRAY, []).value == []
    assert Parameter("x", Parameter.Type.NOT_SET).value is None
    assert Parameter("x", False).value is False


@pytest.mark.parametrize("type_", [Parameter.Type.STRING, Parameter.Type.NOT_SET, 3])
def test_a_parameter_of_the_wrong_type_is_refused(type_):
    with pytest.raises(rosbuf.ConfigurationError, match="parameter x"):
        Parameter("x", type_, 1.0)


def test_assigning_to_a_profile_affects_only_later_publishers(nodes):
    node, qos, received = nodes(), rosbuf.QoSProfile(depth=1), []
    earlier = node.create_publisher(String, "topic", qos)
    qos.reliability = rosbuf.ReliabilityPolicy.BEST_EFFORT
    later = node.create_publisher(String, "topic", qos)
    node.create_subscription(String, "topic", received.append, 10)  # reliable
    later.publish(String(data="later"))
    earlier.publish(String(data="earlier"))
    assert until(lambda: received, node) == [String(data="earlier")]


@pytest.mark.parametrize(
    ("name", "value", "error"),
    [
        ("reliability", "reliable", rosbuf.ConfigurationError),
        ("depth", -1, rosbuf.ConfigurationError),
        ("history", rosbuf.HistoryPolicy.KEEP_LAST, rosbuf.ConfigurationError),
        ("deadline", 1, AttributeError),
    ],
)
def test_a_bad_assignment_leaves_a_profile_as_it_was(name, value, error):
    qos = rosbuf.QoSProfile(history=rosbuf.HistoryPolicy.KEEP_ALL, depth=0)
    with pytest.raises(error, match="QoS"):
        setattr(qos, name, value)
    assert qos == rosbuf.QoSProfile(history=rosbuf.HistoryPolicy.KEEP_ALL, depth=0)


@pytest.mark.parametrize(
    ("limits", "expected"), [({}, ["1", "2"]), ({"once": True}, ["1"]), ({"throttle_duration_sec": 1000}, [])]
)
def test_a_logger_can_skip_the_first_call_of_a_line(nodes, caplog, limits, expected):
    logger = nodes().get_logger()
    caplog.clear()
    for number in range(3):
        logger.info(number, skip_first=True, **limits)
    assert caplog.messages == expected


@pytest.mark.parametrize("arguments", [(1, None), (print, 1)])
def test_a_timer_needs_something_to_call(nodes, arguments):
    with pytest.raises(rosbuf.ConfigurationError, match="cannot be called"):
        nodes().create_timer(*arguments)


def test_a_byte_array_takes_a_list_of_single_bytes():
    assert ByteMultiArray(data=[b"a", b"b"]) == ByteMultiArray(data=[97, 98])
    with pytest.raises(rosbuf.MessageError, match="cannot set data"):
        ByteMultiArray(data=[b"ab"])


@pytest.mark.parametrize("value", ["false", None, 2, 0.5])
def test_a_bool_field_refuses_what_is_merely_truthy_or_falsy(value):
    with pytest.raises(rosbuf.MessageError, match="data of std_msgs/msg/Bool"):
        Bool(data=value)


def test_a_bool_array_is_checked_when_set_and_when_serialised():
    message = rosbuf.msg.load("rcl_interfaces/msg/ParameterValue")(bool_array_value=[True, 0])
    with pytest.raises(rosbuf.MessageError, match="bool_array_value"):
        message.bool_array_value = ["false"]
    message.bool_array_value.append("false")
    with pytest.raises(rosbuf.MessageError, match="bool_array_value must be a bool"):
        rosbuf.msg._cdr.serialize(message, [each.to_numpy() for each in rosbuf.msg._cdr.buffers_in(message)])
