import pytest

import rosbuf
from rosbuf.message_filters import ApproximateTimeSynchronizer, SimpleFilter, Subscriber, TimeSynchronizer
from rosbuf.msg import CameraInfo, Header, Image, String
from tests.support import frame, until


def sets_from(arrivals, make):
    """`arrivals` is like "a10 b12": an input's letter and a stamp in milliseconds."""
    words = arrivals.split()
    inputs, found = {letter: SimpleFilter() for letter in sorted({word[0] for word in words})}, []
    make(list(inputs.values())).registerCallback(
        lambda *ms: found.append(" ".join(m.header.frame_id for m in ms))
    )
    for word in words:
        stamp = rosbuf.Time(nanoseconds=int(word[1:]) * 10**6).to_msg()
        inputs[word[0]].signalMessage(Image(header=Header(stamp=stamp, frame_id=word)))
    return found


@pytest.mark.parametrize(
    ("arrivals", "expected"),
    [
        ("a1 a2 b2 b3 a3", ["a2 b2", "a3 b3"]),
        ("a1 b1 b1", ["a1 b1"]),
        ("a1 a2 a3 a4 b1 b2", ["a2 b2"]),
        ("a1 a2 b2 b1", ["a2 b2"]),
        ("a9000 b9001 a1 b1", ["a1 b1"]),
    ],
)
def test_the_exact_synchroniser_pairs_equal_stamps_once(arrivals, expected):
    assert sets_from(arrivals, lambda inputs: TimeSynchronizer(inputs, 3)) == expected


@pytest.mark.parametrize(
    ("arrivals", "expected"),
    [("a0 a8 a15 b9", ["a8 b9"]), ("a0 b11", []), ("a0 b16 c8", []), ("a0 a14 b16 c8", ["a14 b16 c8"])],
)
def test_the_approximate_synchroniser_takes_the_tightest_set_within_the_slop(arrivals, expected):
    assert sets_from(arrivals, lambda inputs: ApproximateTimeSynchronizer(inputs, 5, 0.01)) == expected


def pairs_of(arrivals):
    """Stamps paired with a slop of 0.1 s. `arrivals` holds (time, letter, stamp), in milliseconds."""
    words = " ".join(f"{letter}{stamp}" for _, letter, stamp in sorted(arrivals))
    found = sets_from(words, lambda inputs: ApproximateTimeSynchronizer(inputs, 10, 0.1))
    return [tuple(int(word[1:]) for word in pair.split()) for pair in found]


@pytest.mark.parametrize("lost", [{0}, {5}, {5, 6}, {5, 6, 7}])
@pytest.mark.parametrize("delay", [-70, -1, 1, 40, 70])
@pytest.mark.parametrize("offset", [0, 2])
def test_pairs_are_in_step_again_right_after_lost_messages(lost, delay, offset):
    images = [(33 * n, "a", 33 * n) for n in range(20) if n not in lost]
    pairs = pairs_of(images + [(33 * n + delay, "b", 33 * n + offset) for n in range(20)])
    assert sum(b - a != offset for a, b in pairs) <= 1
    in_step = [(33 * n, 33 * n + offset) for n in range(max(lost) + 2, 20)]
    assert pairs[-len(in_step) :] == in_step


@pytest.mark.parametrize("period", [33, 50, 100, 250])
@pytest.mark.parametrize("offset", [0, 5, 16, 17, 30])
def test_topics_with_an_offset_or_different_rates_keep_pairing(period, offset):
    slower = [(stamp, "b", stamp) for stamp in range(offset, 3000, period)]
    pairs = pairs_of([(stamp, "a", stamp) for stamp in range(0, 3100, 33)] + slower)
    assert len(pairs) >= len(slower) - 1


def test_a_message_without_a_header_is_explained():
    source = SimpleFilter()
    TimeSynchronizer([source], 1)
    with pytest.raises(rosbuf.MessageError, match="allow_headerless"):
        source.signalMessage(String())


def test_subscription_options_pass_through(shareable, nodes):
    node, pairs, message = nodes(), [], frame(1)
    inputs = [
        Subscriber(node, Image, "a", acceptable_buffer_backends="any"),
        Subscriber(node, CameraInfo, "b"),
    ]
    TimeSynchronizer(inputs, 5).registerCallback(lambda *pair: pairs.append(pair))
    node.create_publisher(Image, "a", 1).publish(message)
    node.create_publisher(CameraInfo, "b", 1).publish(CameraInfo(header=message.header))
    assert until(lambda: pairs, node)[0][0].data is message.data
