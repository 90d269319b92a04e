"""What upstream's transport promises, and faults that have been reported against transports like it."""

import time

import pytest

import rosbuf
from rosbuf.backends import registry
from rosbuf.buffer import storage_of
from rosbuf.msg import Image
from rosbuf.testing import Latch, SimulatedDriver, simulate_cuda
from tests.support import Setup, collect, copied_on, frame, image, is_intact, matched, number, until, written


def latched(depth=1):
    return rosbuf.QoSProfile(depth=depth, durability=rosbuf.DurabilityPolicy.TRANSIENT_LOCAL)


def advertise_latched(remote, depth=1):
    remote.advertise(subscribers=0, depth=depth, durability=rosbuf.DurabilityPolicy.TRANSIENT_LOCAL)


def numbers_until(last, messages, node):
    until(lambda: messages and number(messages[-1]) == last, node)
    return [number(each) for each in messages]


def test_the_list_of_acceptable_backends_is_read_as_upstream_reads_it(shareable, nodes):
    node, name = nodes(), shareable.backend
    expected = dict.fromkeys([None, "", "cpu", " cpu,,cpu"], "cpu")
    expected |= dict.fromkeys([name, "any", "cpu,any", f" cpu ,\t{name},"], name)
    inboxes = {each: collect(node, acceptable_buffer_backends=each)[1] for each in expected}
    publisher = matched(node, len(expected))
    publisher.publish(frame(1))
    publisher.publish(image(2, written(2, backend="cpu")))
    until(lambda: all(len(messages) == 2 for messages in inboxes.values()), node)
    for acceptable, messages in inboxes.items():
        assert [each.data.backend_type for each in messages] == [expected[acceptable], "cpu"]
        assert all(map(is_intact, messages))


@pytest.mark.parametrize("acceptable", ["CUDA", "cuda,vulkan", "any,vulkan"])
def test_a_backend_that_is_not_installed_fails_the_subscription(nodes, acceptable):
    with pytest.raises(rosbuf.ConfigurationError, match="those installed are"):
        collect(nodes(), acceptable_buffer_backends=acceptable)


def test_another_device_gets_bytes_while_the_same_device_shares(nodes, spawn):
    near, far = spawn(Setup("simulated"), "near"), spawn(Setup("simulated"), "far", driver={"uuid": "other"})
    near.subscribe()
    far.subscribe()
    with simulate_cuda(SimulatedDriver()):
        matched(nodes(), 2).publish(image(1, written(1, backend="cuda")))
        assert (near.receive(1), far.receive(1)) == ([[1, "cuda"]], [[1, "cpu"]])
    assert near.all_intact()
    assert far.all_intact()
    assert "another device" in far.links()[0]["reason"]


def test_two_publishers_reach_each_subscriber_once_in_and_across_processes(shareable, nodes, spawn):
    node, camera, sinks = nodes(), spawn(shareable), [spawn(shareable), spawn(shareable)]
    _, messages = collect(node)
    for sink in sinks:
        sink.subscribe()
    publisher = matched(node, 3)
    camera.advertise(subscribers=3)
    for seed in range(5):
        publisher.publish(frame(seed))
        camera.publish([5 + seed])
    expected = [[seed, shareable.backend] for seed in range(10)]
    for sink in sinks:
        assert sorted(sink.receive(10)) == expected
        assert sink.all_intact()
    until(lambda: len(messages) >= 10, node)
    node.spin_once(0)
    assert sorted([number(each), each.data.backend_type] for each in messages) == expected


def test_a_relay_passes_a_frame_on_before_its_write_has_finished(cuda, nodes, spawn):
    node, relay, camera = nodes(), spawn(cuda), spawn(cuda)
    _, messages = collect(node, "relayed")
    relay.subscribe()
    relay.advertise("relayed")
    camera.advertise()
    camera.publish_unfinished(1)
    relay.relay("relayed")
    until(lambda: messages, node)
    camera.finish()
    assert messages[0].data.backend_type == "cuda"
    assert is_intact(messages[0])


def test_one_message_can_be_published_again_and_again(shareable, nodes, spawn):
    sink, message = spawn(shareable), frame(1)
    sink.subscribe()
    publisher = matched(nodes())
    for _ in range(5):
        publisher.publish(message)
        assert sink.receive(1) == [[1, shareable.backend]]
        assert sink.all_intact()
        sink.drop_messages()


def test_a_latched_frame_reaches_each_late_subscriber_once(every, nodes, spawn):
    camera = spawn(every)
    advertise_latched(camera)
    camera.publish([1], 100_000)
    node = nodes()
    _, shared = collect(node, qos=latched(10))
    _, copied = collect(node, qos=latched(10), acceptable_buffer_backends=None)
    until(lambda: shared and copied, node)
    camera.publish([2])
    for messages, backend in [(shared, every.backend), (copied, "cpu")]:
        assert numbers_until(2, messages, node) == [1, 2]
        assert messages[0].data.backend_type == backend
        assert is_intact(messages[0])


def test_a_latched_topic_keeps_its_depth_for_those_who_ask_and_no_longer(shareable, nodes):
    node = nodes()
    publisher = node.create_publisher(Image, "frames", latched(3))
    for seed in range(10):
        publisher.publish(frame(seed))
    until(lambda: shareable.pool.busy_blocks == 3)
    (_, late), (_, volatile) = collect(node, qos=latched(10)), collect(node)
    publisher.publish(frame(10))
    assert numbers_until(10, late, node) == [7, 8, 9, 10]
    assert numbers_until(10, volatile, node) == [10]
    assert all(map(is_intact, late))
    late.clear()
    volatile.clear()
    node.destroy_publisher(publisher)
    until(lambda: shareable.pool.busy_blocks == 0)


def test_a_latched_frame_outlasts_a_subscriber_killed_while_holding_it(shareable, nodes, spawn):
    publisher = nodes().create_publisher(Image, "frames", latched())
    publisher.publish(frame(1))
    for seed in (2, 3):
        sink = spawn(shareable)
        sink.run("self.subscribe(qos=rosbuf.QoSProfile(durability=rosbuf.DurabilityPolicy.TRANSIENT_LOCAL))")
        assert sink.receive(1) == [[1, shareable.backend]]
        assert sink.all_intact()
        sink.kill()
        until(lambda: not publisher.links())
        written(seed)


def test_a_block_is_sent_and_mapped_once(shareable, nodes, spawn, monkeypatch):
    node, camera, backend = nodes(), spawn(shareable), registry.current.get(shareable.backend)
    imports, import_block = [], backend.import_block
    monkeypatch.setattr(backend, "import_block", lambda *args: imports.append(1) or import_block(*args))
    _, messages = collect(node)
    camera.advertise()
    for seed in range(5):
        camera.publish([seed])
        assert is_intact(until(lambda: messages, node).pop())
        until(lambda: camera.busy_blocks() == 0)
    assert len(imports) == 1


def test_queued_frames_survive_a_subscriber_that_is_far_behind(shareable, nodes, spawn):
    sink = spawn(shareable)
    sink.subscribe()
    publisher = matched(nodes())
    sink.stop()
    for seed in range(3):
        publisher.publish(frame(seed))
    time.sleep(0.25)  # well past the 100 ms after which upstream takes a block back
    for seed in range(3, 9):
        written(seed)
    sink.resume()
    assert sink.receive(3) == [[seed, shareable.backend] for seed in range(3)]
    assert sink.all_intact()


def test_a_departed_publishers_blocks_are_unmapped(shareable, nodes, spawn, monkeypatch):
    node, camera = nodes(), spawn(shareable)
    _, messages = collect(node)
    camera.advertise()
    camera.publish([1])
    kind, unmapped = type(storage_of(until(lambda: messages, node)[0].data).block), []
    held, unmap = storage_of(messages[0].data).block.id, kind.unmap
    monkeypatch.setattr(kind, "unmap", lambda block: (unmap(block), unmapped.append(block.id)))
    camera.kill()
    assert is_intact(messages.pop())
    until(lambda: held in unmapped)


def test_a_departed_subscriber_costs_no_more_downloads(cuda, nodes, spawn, monkeypatch):
    node, plain = nodes(), spawn(cuda)
    _, messages = collect(node)
    plain.subscribe(acceptable_buffer_backends=None)
    publisher = matched(node, 2)
    plain.kill()
    until(lambda: publisher.get_subscription_count() == 1)
    message, downloads = frame(1), []
    monkeypatch.setattr(storage_of(message.data), "download", downloads.append)
    publisher.publish(message)
    until(lambda: messages, node)
    assert not downloads


def test_endpoints_that_use_only_the_cpu_start_no_cuda(nodes, monkeypatch):
    monkeypatch.setattr(registry, "current", registry.Registry())
    asked, get = [], registry.current.get
    monkeypatch.setattr(registry.current, "get", lambda name: asked.append(name) or get(name))
    node = nodes()
    _, messages = collect(node, acceptable_buffer_backends=None)
    matched(node).publish(Image(data=bytes(100_000)))
    until(lambda: messages, node)
    assert "cuda" not in asked


def test_fifty_thousand_reads_of_one_buffer_need_few_events(cuda):
    buffer, streams = written(1), [rosbuf.create_stream() for _ in range(20)]
    device = streams[0].device
    before = device.events_created
    for index in range(50_000):
        rosbuf.from_input_buffer(buffer, streams[index % len(streams)]).close()
    assert device.events_created - before <= 2 * len(streams)

    with Latch(streams[0]):
        result = copied_on(streams[0], buffer)
        for stream in streams[1:]:  # enough for finished events to be cleared away
            rosbuf.from_input_buffer(buffer, stream).close()
        del buffer
        written(2)
    assert is_intact(image(1, result))


def test_publishing_within_a_process_does_not_wait_for_the_gpu(cuda, nodes):
    node, writing, reading, source = nodes(), rosbuf.create_stream(), rosbuf.create_stream(), written(41)
    _, messages = collect(node)
    publisher = matched(node)
    with Latch(writing):
        publisher.publish(image(41, copied_on(writing, source)))
        result = copied_on(reading, until(lambda: messages, node)[0].data)
        assert not reading.device.driver.stream_idle(reading.handle)
    assert is_intact(image(41, result))


def test_sizes_around_the_granularity_arrive_exactly_and_are_unmapped_whole(nodes, spawn):
    def mapped():
        with open("/proc/self/maps") as maps:
            return {line for line in maps if "simulated-device" in line}

    with simulate_cuda() as driver:
        node, camera, before = nodes(), spawn(Setup("simulated")), mapped()
        granule = driver.granularity
        sizes = [0, 1, granule - 1, granule, granule + 1, 2 * granule + 1]
        _, messages = collect(node)
        camera.advertise()
        for seed, size in enumerate(sizes):
            camera.publish([seed], size)
            written(seed, size, "cuda")
        until(lambda: len(messages) == len(sizes), node)
        assert [len(each.data) for each in messages] == sizes
        assert all(map(is_intact, messages))
        assert mapped() - before
        messages.clear()
        node.destroy_node()
        Setup("simulated").pool.trim()
        until(lambda: not mapped() - before)
