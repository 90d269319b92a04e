"""What a process uses stays bounded."""

import random

import pytest

import rosbuf
from rosbuf.backends import registry
from rosbuf.backends.pool import MIB
from rosbuf.msg import Image
from tests.remote import Actor
from tests.resilience.conditions import first, growth, usage
from tests.support import Setup, collect, frame, image, is_intact, matched, number, until

TOPICS = [f"camera_{index}" for index in range(8)]


class Sink(Actor):
    """Checks each frame and drops it."""

    def listen(self, topics, depth):
        self._latest = dict.fromkeys(topics)
        self._backends = set()
        self._subscriptions = [
            self.node.create_subscription(
                Image,
                topic,
                lambda message, topic=topic: self._check(topic, message),
                depth,
                acceptable_buffer_backends="any",
            )
            for topic in topics
        ]
        self.subscription = self._subscriptions[0]

    def _check(self, topic, message):
        assert is_intact(message)
        self._latest[topic] = number(message)
        self._backends.add(message.data.backend_type)

    def catch_up(self, seed):
        """Returns the backends on which frames have come."""
        until(lambda: set(self._latest.values()) == {seed}, self.node)
        return sorted(self._backends)

    def usage(self):
        for backend in registry.current.started.values():
            backend.pool.trim()  # when its releases lag behind a flood, it copies a few frames
        return usage()


@pytest.mark.parametrize("frames", [1000, pytest.param(20_000, marks=pytest.mark.slow)])
def test_both_sides_stay_flat_while_streaming_and_while_the_subscriber_stalls(
    shareable, nodes, spawn, frames
):
    sink = spawn(shareable, actor=Sink)
    sink.listen(["frames"], 10)
    publisher, sent = matched(nodes(), qos=10), 0

    def publish(count, keep_up):
        nonlocal sent
        for _ in range(count):
            publisher.publish(frame(sent))
            sent += 1
            if keep_up and not sent % 10:
                sink.catch_up(sent - 1)

    def measure():
        sink.catch_up(sent - 1)
        until(lambda: shareable.pool.busy_blocks == 0)
        assert shareable.pool.total_bytes <= others + 256 * shareable.pool._granularity
        shareable.pool.trim()  # how many blocks are idle depends on the longest queue so far
        until(lambda: sink.usage()["blocks"] == 0)
        return usage(), sink.usage()

    shareable.pool.trim()
    others = shareable.pool.total_bytes
    publish(200, keep_up=True)
    warm = measure()
    for keep_up in (True, False):
        publish(frames, keep_up)
        until(lambda: shareable.pool.busy_blocks <= 10)
        assert list(map(growth, warm, measure())) == [{}, {}]
    (link,) = sink.links()
    assert link["dropped"] > 0
    assert link["delivered"] + link["dropped"] == sent


def test_changing_frame_sizes_do_not_grow_the_pool_or_the_subscriber(shareable, nodes, spawn):
    sink, choose = spawn(shareable, actor=Sink), random.Random(0)
    sink.listen(["frames"], 10)
    publisher, pool = matched(nodes()), shareable.pool
    pool.trim()
    pool._peak_bytes = pool._peak_blocks = 0  # on a GPU, earlier tests have used this pool
    # Kept for ever, the blocks for these sizes would come to over 200 MiB.
    sizes = [int(1000 * 1.1**step) for step in range(108)] + [choose.randrange(MIB) + 1 for _ in range(100)]
    for seed, size in enumerate(sizes):
        publisher.publish(frame(seed, size))
        assert sink.catch_up(seed) == [shareable.backend]
        until(lambda: pool.busy_blocks == 0)
        assert pool.total_bytes <= 96 * MIB
        assert len(pool._idle) <= 70
    until(lambda: sink.usage()["blocks"] == len(pool._idle))


def test_eight_topics_with_eight_subscribers_each_fit_in_1024_descriptors(shareable, spawn, open_directory):
    # Root is exempt from the limit on descriptors in flight.
    before = first("limit_descriptors(1024)", "become_nobody()")
    camera = spawn(shareable, before=before)
    sinks = [spawn(shareable, before=before, actor=Sink) for _ in range(8)]
    for sink in sinks:
        sink.listen(TOPICS, 10)
    for topic in TOPICS:
        camera.advertise(topic, subscribers=8, depth=10)
    for seed in range(40):
        for topic in TOPICS:
            camera.publish([seed], topic=topic)
        if seed >= 32:  # so every queue fills, and then each subscriber holds different frames
            assert sinks[seed - 32].catch_up(seed) == [shareable.backend]
    assert [sink.catch_up(39) for sink in sinks] == [[shareable.backend]] * 8
    used = camera.run("result = len(os.listdir('/proc/self/fd'))")
    print(f"the publisher has {used} descriptors open")
    assert used < 512


def test_descriptors_unread_by_stopped_peers_do_not_hold_up_another(spawn, open_directory):
    """The kernel counts a user's descriptors in flight against the sender's limit."""
    shm, before = Setup("shm"), first("become_nobody()")
    crowder, camera = spawn(shm, before=before), spawn(shm, before=before)
    stopped, healthy = (spawn(shm, before=before, actor=Sink) for _ in range(2))
    stopped.listen(TOPICS, 16)
    healthy.listen(["frames"], 10)
    camera.advertise()
    for topic in TOPICS:
        crowder.advertise(topic)
    stopped.stop()
    for topic in TOPICS:
        crowder.publish(list(range(16)), topic=topic)

    camera.run(first("limit_descriptors(40)"))
    camera.publish([1])
    assert healthy.catch_up(1) == ["cpu"]
    assert "ulimit -n" in healthy.links()[0]["reason"]


def test_a_message_over_the_limit_is_refused_by_name(nodes):
    huge = rosbuf.allocate_buffer(2**30 + 1, "shm")  # never touched, so it takes no memory
    with pytest.raises(rosbuf.MessageError, match="1 GiB"):
        nodes().create_publisher(Image, "frames", 1).publish(image(0, huge))


@pytest.mark.slow
def test_a_frame_of_256_mib_arrives_shared_and_copied(shareable, nodes, spawn):
    node, camera = nodes(), spawn(shareable)
    _, shared = collect(node)
    _, copied = collect(node, acceptable_buffer_backends=None)
    camera.advertise(subscribers=2)
    camera.publish([1], 256 * MIB)
    until(lambda: shared and copied, node)
    assert [each.data.backend_type for each in shared + copied] == [shareable.backend, "cpu"]
    assert all(map(is_intact, shared + copied))
