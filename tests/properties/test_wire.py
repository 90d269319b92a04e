"""The local lane's frames: they read back equal, and bad ones end their own connection alone."""

import contextlib
import dataclasses
import json
import socket

import pytest
from hypothesis import given
from hypothesis import strategies as st

from rosbuf.backends import memfd
from rosbuf.errors import PeerError
from rosbuf.transport import wire
from rosbuf.transport.endpoints import Endpoint, NodeIdentity, Offer
from tests.properties.machine import times_the_profile
from tests.properties.test_messages import to_cdr
from tests.properties.world import Qos, Traits, World
from tests.support import image, is_intact, number

MORE = times_the_profile(5)
EMPTY_IMAGE = to_cdr(image(0, b""))


def frames(u32, u63, text, payload):
    part = st.builds(wire.Part, st.integers(-2, 2), u63, u63, u63, u32)
    offers = st.dictionaries(text, st.builds(Offer, text, text), max_size=2)
    flag, parts = st.booleans(), st.lists(part, max_size=3).map(tuple)
    return st.one_of(
        st.builds(wire.Data, u32, u32, u63, st.sampled_from(wire.Fate), text, parts, payload),
        st.builds(wire.Ack, u32, u32, u63, u32),
        st.builds(wire.Release, u63),
        st.builds(wire.Refuse, u32, u32, u63, text, text),
        st.builds(wire.NewBlock, u63, u63, text, text),
        st.builds(wire.Forget, u63),
        st.builds(wire.Chunk, payload),
        st.builds(wire.Withdraw, u32),
        st.builds(wire.Survey),
        st.builds(wire.LinkReport, u32, text, text, text, u63, u63, u63),
        st.builds(Endpoint, u32, flag, text, text, text, flag, flag, u32, offers),
        st.builds(NodeIdentity, text, text, text, text, text),
    )


ANY_FRAME = frames(st.integers(0, 2**32 - 1), st.integers(0, 2**63 - 1), st.text(max_size=20), st.binary())
# Numbers and names that are in use on the test's connection, so that these get past the first check.
PLAUSIBLE_FRAME = frames(
    st.sampled_from([1, 1, 1, 2, 2, 2, 0, 2**32 - 1]),
    st.sampled_from([1, 1, 1, 2, 0, 4096, 2**63 - 1]),
    st.sampled_from(["", "shm", "cuda", "/frames"]),
    st.sampled_from([EMPTY_IMAGE, EMPTY_IMAGE, EMPTY_IMAGE[:-1], b""]),
)
JSON = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | st.text(max_size=3),
    lambda inner: st.lists(inner, max_size=9) | st.dictionaries(st.text(max_size=3), inner, max_size=2),
    max_leaves=12,
)


@st.composite
def damaged(draw, whole):
    data = wire.encode(draw(whole))
    position = draw(st.integers(0, len(data) - 1))
    return draw(
        st.one_of(
            st.just(data[: position or 1]),
            st.binary(min_size=1, max_size=4).map(lambda new: data[:position] + new + data[position + 1 :]),
            st.just(data.ljust(wire.MAX_FRAME_BYTES + 1)),
            JSON.map(lambda value: data[:1] + json.dumps(value).encode()),
            st.just(data[:1] + b"[" * 50_000),
            st.binary(min_size=1),
        )
    )


@MORE
@given(ANY_FRAME)
def test_every_frame_reads_back_equal(frame):
    decoded = wire.decode(wire.encode(frame))
    assert type(decoded) is type(frame)
    assert decoded == frame


@MORE
@given(damaged(ANY_FRAME))
def test_damaged_bytes_are_the_peers_error_or_else_a_sound_frame(data):
    try:
        frame = wire.decode(data)
    except PeerError:
        return
    assert wire.decode(wire.encode(frame)) == frame


@given(ANY_FRAME)
def test_an_oversized_frame_is_refused(frame):
    with pytest.raises(PeerError, match="size"):
        wire.decode(wire.encode(frame).ljust(wire.MAX_FRAME_BYTES + 1))


def test_the_largest_data_frame_is_within_the_limit():
    parts = (wire.Part(0, 1, 1, 1, 1),) * (wire.MAX_SHARED_BUFFERS + 1)
    frame = wire.Data(1, 1, 1, wire.Fate.SENT, "é" * 10_000, parts, bytes(wire.MAX_INLINE_BYTES))
    assert wire.decode(wire.encode(frame))._replace(reason=frame.reason) == frame


class FaultyPeer:
    """A bare socket, introduced to `node` as both a publisher and a subscriber of its topic."""

    def __init__(self, world, user=Traits.user, introduced=True):
        self.world = world
        self.node, self.sink = world.start("node"), world.start("sink")
        self.sender = self.node.advertise("/frames", Qos(depth=2))
        self.receiver = self.node.subscribe("/frames")
        self.bystander = self.sink.subscribe("/frames", Qos(depth=100))
        self.socket, far = socket.socketpair(socket.AF_UNIX, socket.SOCK_SEQPACKET)
        self.end = world.attach(self.node, far, user)
        world.deliver()
        if introduced:
            self.send(NodeIdentity("faulty", "/faulty", Traits.host, "faulty", "local"))
            self.send(self.sender.endpoint)
            self.send(dataclasses.replace(self.receiver.endpoint, depth=2))

    @property
    def connected(self):
        return self.end in self.world.ends

    def send(self, frame, with_memory=False):
        memory = [memfd.create("test", 4096)] if with_memory else []
        data = frame if isinstance(frame, bytes) else wire.encode(frame)
        if self.connected:
            socket.send_fds(self.socket, [data], [each.fileno() for each in memory])
        self.world.settle()

    def publish(self, seed, size=100):
        self.sender.publish(image(seed, self.node.write("cuda", seed, size)))
        self.world.settle()

    def check_that_nobody_else_suffered(self, published):
        self.socket.close()
        self.publish(published)
        messages = list(iter(lambda: self.sink.take(self.bystander), None))
        assert [number(each) for each in messages] == list(range(published + 1))
        assert all(map(is_intact, messages))
        assert self.world.connected(self.node, self.sink)
        messages.clear()
        self.receiver.stop()
        self.world.settle()
        assert self.node.busy_blocks() == self.receiver.borrowed == 0


@contextlib.contextmanager
def faulty_peer(**options):
    with World() as world, (peer := FaultyPeer(world, **options)).socket:
        yield peer


@MORE
@given(
    st.lists(
        st.tuples(PLAUSIBLE_FRAME | PLAUSIBLE_FRAME | damaged(PLAUSIBLE_FRAME), st.booleans()), max_size=5
    ),
    st.sampled_from([Traits.user, Traits.user, 0]),
    st.sampled_from([True, True, True, False]),
)
def test_senseless_input_ends_that_connection_at_most(inputs, user, introduced):
    with faulty_peer(user=user, introduced=introduced) as peer:
        peer.publish(0)
        if introduced and user == Traits.user:
            peer.send(wire.NewBlock(1, 4096, "shm", ""), with_memory=True)
        for frame, with_memory in inputs:
            peer.send(frame, with_memory)
            if isinstance(frame, bytes) and not decodes(frame):
                assert not peer.connected
        peer.check_that_nobody_else_suffered(published=1)


def decodes(data):
    try:
        wire.decode(data)
    except PeerError:
        return False
    return True


def data(*parts, sequence=1, payload=EMPTY_IMAGE):
    return wire.Data(1, 2, sequence, parts=parts, payload=payload)


REFUSAL = wire.Refuse(1, 2, 1, "", "no room")


@pytest.mark.parametrize(
    ("sent", "complaint"),
    [
        ([wire.Release(7)], "does not hold"),
        ([wire.Release(1), wire.Release(1)], "does not hold"),
        ([wire.Ack(1, 2, 1, 2)], "more credit"),
        ([REFUSAL._replace(sequence=9)], "does not await"),
        ([REFUSAL, REFUSAL], "does not await"),
        ([data(), data()], "twice"),
        ([data(payload=EMPTY_IMAGE[:-1])], "not a sensor_msgs/msg/Image"),
        ([data(wire.Part(0, 1, 2, 1, 0))], "outside the blocks"),
        ([data(wire.Part(0, 1, 1, 4097, 0))], "outside the blocks"),
        ([data(wire.Part(1, 1, 1, 1, 0))], "does not have"),
        ([data(wire.Part(0, 1, wire.IN_PROCESS, 1, 0))], "of this process"),
        ([wire.NewBlock(1, 4096, "shm", "")], "twice"),
        ([NodeIdentity("", "", "", "", "")], "unexpected"),
    ],
)
def test_each_breach_of_the_protocol_is_named(sent, complaint):
    with faulty_peer() as peer:
        peer.publish(0)
        peer.send(wire.NewBlock(1, 4096, "shm", ""), with_memory=True)
        for frame in sent:
            assert peer.connected
            peer.send(frame)
        assert not peer.connected
        assert [line for line in peer.world.records.lines if "/faulty" in line and complaint in line]
        peer.check_that_nobody_else_suffered(published=1)


def test_a_peer_that_acknowledges_without_reading_cannot_pile_messages_up():
    with faulty_peer(user=0) as peer:
        for seed in range(8):
            peer.publish(seed, 300_000)
            peer.send(wire.Ack(1, 2, seed + 1, 1))
        assert not peer.connected
        peer.check_that_nobody_else_suffered(published=8)


@pytest.mark.parametrize("reads_at", [(), range(0, 50, 5)], ids=["never", "now and then"])
def test_a_peer_that_sends_more_than_it_reads_cannot_pile_answers_up(monkeypatch, reads_at):
    monkeypatch.setattr("rosbuf.transport.channel.MOST_UNANSWERED", 10)
    with faulty_peer() as peer:
        peer.end.channel.socket.setsockopt(socket.SOL_SOCKET, socket.SO_SNDBUF, 1)
        for sequence in range(1, 50):
            peer.send(data(sequence=sequence))
            if sequence in reads_at and peer.connected:
                peer.socket.recv(wire.MAX_FRAME_BYTES)
        assert not peer.connected
        assert [line for line in peer.world.records.lines if "does not read" in line]
        peer.check_that_nobody_else_suffered(published=0)


def test_another_user_is_owed_no_releases_for_a_subscription_that_is_gone():
    """One frame would bring 257 answers, and so get round the limit on those."""
    with faulty_peer(user=0) as peer:
        peer.send(data(wire.Part(0, 1, 1, 1, 0))._replace(subscription=99))
        assert not peer.connected
        peer.check_that_nobody_else_suffered(published=0)


def test_a_subscriber_that_gives_no_credit_is_sent_only_its_window():
    with faulty_peer() as peer:
        for seed in range(8):
            peer.sender.publish(image(seed, b""))
            peer.world.settle()
        [link] = [each for each in peer.sender.reports() if each.peer == "/faulty"]
        assert (link.delivered, link.dropped) == (2, 4)


def test_memory_from_another_user_is_never_mapped():
    with faulty_peer(user=0) as peer:
        peer.send(wire.NewBlock(1, 4096, "shm", ""), with_memory=True)
        assert not peer.connected
        assert peer.node.imports == 0
