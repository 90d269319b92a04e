import subprocess
import sys
import threading

import pytest

import rosbuf
from rosbuf import ConfigurationError, QoSProfile
from rosbuf.msg import CameraInfo, Image, String
from tests.support import KEEP_ALL, collect, frame, image, is_intact, number, pattern, until


def test_importing_rosbuf_loads_no_heavy_library():
    code = "import rosbuf, sys; print(*{name.partition('.')[0] for name in sys.modules})"
    loaded = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout
    assert "rosbuf" in loaded.split()
    assert not {"cuda", "cupy", "torch", "zenoh", "cyclonedds"} & set(loaded.split())


def test_two_nodes_of_one_process_match_at_once_and_share_the_buffer_itself(shareable, nodes):
    listener, message = nodes("listener"), frame(1)
    subscription, messages = collect(listener)
    publisher = nodes("talker").create_publisher(Image, "frames", 1)
    assert publisher.get_subscription_count() == subscription.get_publisher_count() == 1
    publisher.publish(message)
    until(lambda: messages, listener)
    assert messages[0].data is message.data


def test_a_node_has_one_link_to_its_own_subscription(nodes):
    node = nodes()
    subscription, _ = collect(node)
    assert len(node.create_publisher(Image, "frames", 1).links()) == len(subscription.links()) == 1


def test_publish_takes_a_snapshot_of_fields_and_cpu_data(nodes):
    node, message = nodes(), image(1, pattern(1, 100))
    _, messages = collect(node)
    node.create_publisher(Image, "frames", 1).publish(message)
    message.header.stamp.sec, message.data[0] = 2, message.data[0] ^ 1
    until(lambda: messages, node)
    assert number(messages[0]) == 1
    assert is_intact(messages[0])


def test_publish_closes_an_open_writer_and_refuses_an_unwritten_buffer(every, nodes):
    publisher, message = nodes().create_publisher(Image, "frames", 1), image(1, rosbuf.allocate_buffer(4))
    with pytest.raises(rosbuf.BufferUsageError, match="never written"):
        publisher.publish(message)
    handle = rosbuf.from_output_buffer(message.data, rosbuf.create_stream())
    handle.array()[...] = 3
    publisher.publish(message)
    assert handle.closed
    assert message.data == b"\3\3\3\3"


def test_a_slow_subscriber_gets_the_newest_and_counts_the_rest(nodes):
    node = nodes()
    subscription, messages = collect(node, qos=2)
    publisher = node.create_publisher(Image, "frames", 10)
    for seed in range(10):
        publisher.publish(image(seed, b"x"))
    until(lambda: subscription.links()[0].dropped == 8)
    until(lambda: len(messages) == 2, node)
    assert [number(each) for each in messages] == [8, 9]


def test_keep_all_loses_nothing_and_holds_the_publisher_back(shareable, nodes):
    node, seen, most_held = nodes(), [], 0
    node.create_subscription(
        Image, "frames", lambda m: seen.append(number(m)), KEEP_ALL, acceptable_buffer_backends="any"
    )
    publisher = nodes("talker").create_publisher(Image, "frames", KEEP_ALL)
    thread = threading.Thread(target=lambda: [publisher.publish(frame(seed)) for seed in range(150)])
    thread.start()
    until(lambda: shareable.pool.busy_blocks >= 49)
    while len(seen) < 150:
        most_held = max(most_held, shareable.pool.busy_blocks)
        node.spin_once(1)
    thread.join()
    assert seen == list(range(150))
    assert most_held < 60


def test_require_zero_copy_turns_a_fallback_into_an_error_with_the_reason(shareable, nodes):
    node = nodes()
    _, messages = collect(node, require_zero_copy=True)
    publisher = node.create_publisher(Image, "frames", 10)
    publisher.publish(image(1, b"plain"))
    publisher.publish(frame(2))
    with pytest.raises(rosbuf.ZeroCopyError, match="CPU memory"):
        until(lambda: messages, node)
    assert number(until(lambda: messages, node)[0]) == 2


@pytest.mark.parametrize(
    ("message_type", "qos", "named"),
    [
        (Image, 1, "RELIABILITY"),
        (Image, QoSProfile(reliability=2, durability=rosbuf.DurabilityPolicy.TRANSIENT_LOCAL), "DURABILITY"),
        (CameraInfo, rosbuf.qos_profile_sensor_data, "sensor_msgs/msg/CameraInfo"),
    ],
)
def test_a_mismatch_is_a_warning_that_names_topic_and_cause(nodes, caplog, message_type, qos, named):
    publisher = nodes().create_publisher(Image, "frames", rosbuf.qos_profile_sensor_data)
    collect(nodes(), qos=qos, message_type=message_type)
    assert publisher.get_subscription_count() == 0
    assert any("/frames" in line and named in line for line in caplog.messages)


def test_domains_do_not_meet(nodes):
    collect(nodes(domain_id=1), message_type=String)
    assert nodes(domain_id=1).create_publisher(String, "frames", 1).get_subscription_count() == 1
    assert not nodes(domain_id=11).create_publisher(String, "frames", 1).wait_for_subscribers(1, 0)


def test_destroyed_endpoints_leave_the_graph(nodes):
    talker, listener = nodes(), nodes()
    subscription, _ = collect(listener, message_type=String)
    first, second = (talker.create_publisher(String, "frames", 1) for _ in range(2))
    talker.destroy_publisher(first)
    until(lambda: subscription.get_publisher_count() == 1)
    listener.destroy_subscription(subscription)
    until(lambda: second.get_subscription_count() == 0)
    with pytest.raises(rosbuf.ClosedError):
        first.publish(String())


@pytest.mark.parametrize(
    ("topic", "resolved"), [("a", "/robot/a"), ("/a", "/a"), ("~/a", "/robot/eye/a"), ("/robot/old", "/new")]
)
def test_topic_names_resolve_as_in_ros(nodes, topic, resolved):
    node = nodes("eye", namespace="robot", remappings={"old": "/new"})
    assert node.create_publisher(String, topic, 1).topic_name == resolved


@pytest.mark.parametrize("topic", ["", "a b", "a//b", "a/", "1a", "../a", "a" * 300, None])
def test_a_bad_topic_name_is_refused(nodes, topic):
    with pytest.raises(ConfigurationError, match="not a valid topic name"):
        nodes().create_publisher(String, topic, 1)


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"qos": 0}, "depth"),
        ({"acceptable_buffer_backends": "CUDA"}, "those installed are"),
        ({"acceptable_buffer_backends": None, "require_zero_copy": True}, "needs a backend"),
    ],
)
def test_a_bad_subscription_option_is_refused(nodes, options, cause):
    with pytest.raises(ConfigurationError, match=cause):
        collect(nodes(), **options)


def test_a_subclass_runs_timers_until_it_destroys_itself():
    class Counter(rosbuf.Node):
        def __init__(self):
            super().__init__("counter")
            self.ticks = 0
            self.create_timer(0, self.fail).cancel()
            self.create_timer(0.001, self.tick)

        def fail(self):
            raise AssertionError("a cancelled timer ran")

        def tick(self):
            self.ticks += 1
            if self.ticks == 3:
                self.destroy_node()

    with Counter() as node:
        node.spin()
    assert node.ticks == 3


def test_a_time_that_is_no_number_is_refused(nodes):
    node = nodes()
    with pytest.raises(rosbuf.ConfigurationError, match="period cannot be '1'"):
        node.create_timer("1", print)
    with pytest.raises(rosbuf.ConfigurationError, match="timeout_sec cannot be '1'"):
        node.spin_once(timeout_sec="1")


def test_a_busy_timer_does_not_starve_subscriptions(nodes):
    node = nodes()
    _, messages = collect(node, message_type=String)
    node.create_timer(0, lambda: None)
    node.create_publisher(String, "frames", 1).publish(String(data="hello"))
    assert until(lambda: messages, node) == [String(data="hello")]


def test_parameters_take_overrides_and_keep_their_type(nodes):
    node = nodes(parameter_overrides={"cap": 200, "name": 5})
    assert repr(node.declare_parameter("cap", 1.5).value) == "200.0"
    assert node.get_parameter("cap").get_parameter_value().double_value == 200
    node.set_parameters([rosbuf.Parameter("cap", 3.5)])
    assert node.get_parameter("cap").value == 3.5
    with pytest.raises(ConfigurationError, match="name is of type string"):
        node.declare_parameter("name", "x")
    with pytest.raises(ConfigurationError, match="not declared"):
        node.get_parameter("name")


def test_the_logger_limits_each_calling_line(nodes, caplog):
    logger = nodes().get_logger()
    for turn in range(3):
        logger.info(f"once {turn} %s", once=True)
        logger.warning(f"seldom {turn}", throttle_duration_sec=1000)
        logger.debug("hidden")
    assert caplog.messages == ["once 0 %s", "seldom 0"]


def test_time_keeps_every_nanosecond(nodes):
    now = nodes().get_clock().now()
    assert rosbuf.Time.from_msg(now.to_msg()) == now
    assert (now + rosbuf.Duration(seconds=1.5) - now).nanoseconds == 1_500_000_000
