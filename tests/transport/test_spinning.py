"""The spinning thread reads the sockets while it waits, and the lane's thread whenever it does not."""

import contextlib
import signal
import threading

import pytest

from rosbuf import _housekeeping
from rosbuf.msg import Image, Int32
from rosbuf.transport import exchange
from rosbuf.transport.receiver import ReceivingLink
from tests.support import PATIENCE_SEC, collect, until


def is_reading(node):
    own = node._Node__exchange
    with own.lock:
        return own.arrived.on_notify is not None


@contextlib.contextmanager
def spinning(node):
    thread = threading.Thread(target=node.spin)
    thread.start()
    try:
        until(lambda: is_reading(node))
        yield thread
    finally:
        node.destroy_node()
        thread.join(PATIENCE_SEC)
    assert not thread.is_alive()


@pytest.fixture
def busy(nodes):
    """A publisher whose subscriber is in its first callback, the subscription, and how to let it go on."""
    node, taken, go_on = nodes(), [], threading.Event()

    def callback(message):
        taken.append(message.data)
        go_on.wait(2 * PATIENCE_SEC)

    subscription = node.create_subscription(Int32, "frames", callback, 1)
    camera = nodes()
    publisher = camera.create_publisher(Int32, "frames", 1)
    with spinning(node):
        publisher.publish(Int32(data=0))
        until(lambda: taken)
        yield camera, publisher, subscription, taken, go_on
        go_on.set()


def test_a_waiting_thread_takes_messages_from_the_socket_itself(nodes, monkeypatch):
    node, readers, on_data = nodes(), [], ReceivingLink.on_data
    monkeypatch.setattr(
        ReceivingLink, "on_data", lambda *given: (readers.append(threading.current_thread()), on_data(*given))
    )
    collect(node, message_type=Int32)
    publisher = nodes().create_publisher(Int32, "frames", 1)
    with spinning(node) as thread:
        until(lambda: publisher.publish(Int32()) or thread in readers)


def test_during_a_long_callback_the_newest_message_still_comes(busy):
    _, publisher, subscription, taken, go_on = busy
    for number in range(1, 21):
        publisher.publish(Int32(data=number))
    until(lambda: subscription.links()[0].dropped == 19)
    go_on.set()
    until(lambda: taken == [0, 20])


def test_a_long_callback_does_not_hold_up_a_closing_publisher(busy, monkeypatch):
    monkeypatch.setattr(exchange, "CLOSE_PATIENCE_SEC", 2 * PATIENCE_SEC)
    closing = threading.Thread(target=busy[0].destroy_node)
    closing.start()
    until(lambda: not closing.is_alive())


def test_a_timer_made_by_another_thread_wakes_the_reader(nodes, monkeypatch):
    monkeypatch.setattr("rosbuf._signals.SLICE_SEC", 2 * PATIENCE_SEC)
    node, fired = nodes(), threading.Event()
    with spinning(node):
        node.create_timer(0.01, fired.set)
        assert fired.wait(PATIENCE_SEC)


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGUSR1])
def test_a_node_keeps_receiving_after_a_signal_has_ended_its_spin(nodes, number):
    node, main = nodes(), threading.get_ident()
    subscription, _ = collect(node, qos=1, message_type=Int32)
    publisher = nodes().create_publisher(Int32, "frames", 10)
    before = signal.signal(number, signal.default_int_handler)
    threading.Thread(
        target=lambda: until(lambda: is_reading(node)) and signal.pthread_kill(main, number)
    ).start()
    try:
        with pytest.raises(KeyboardInterrupt):
            node.spin()
    finally:
        signal.signal(number, before)
    for _ in range(5):
        publisher.publish(Int32())
    until(lambda: subscription.links()[0].dropped == 4)


def test_messages_of_all_topics_run_in_order_of_arrival(nodes):
    node, taken = nodes(), []
    shallow = node.create_subscription(Int32, "shallow", lambda message: taken.append(message.data), 1)
    node.create_subscription(Int32, "deep", lambda message: taken.append(message.data), 10)
    publishers = {topic: node.create_publisher(Int32, topic, 10) for topic in ("shallow", "deep")}
    for number, topic in enumerate(["shallow", "deep", "deep", "shallow"]):
        publishers[topic].publish(Int32(data=number))
    until(lambda: shallow.links()[0].dropped)
    until(lambda: len(taken) == 3, node)
    assert taken == [1, 2, 3]


@pytest.mark.parametrize("shareable", ["shm"], indirect=True)
def test_the_spinning_thread_itself_releases_what_its_callback_let_go(shareable, nodes, spawn):
    node, camera, sizes = nodes(), spawn(shareable), []
    subscription = node.create_subscription(
        Image, "frames", lambda message: sizes.append(len(message.data)), 1, acceptable_buffer_backends="shm"
    )
    camera.advertise()
    with _housekeeping.taken_over():
        camera.publish([0])
        until(lambda: sizes, node)
        assert subscription.links()[0].backend == "shm"
        assert subscription._receiver.borrowed == 0
