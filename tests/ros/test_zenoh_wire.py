"""Keys, tokens and attachments against those of real nodes, and the ordering of what arrives."""

import dataclasses

import pytest
from hypothesis import given
from hypothesis import strategies as st

from rosbuf.transport.endpoints import Endpoint
from rosbuf.transport.rmw import zenoh_arrivals as arrivals
from rosbuf.transport.rmw import zenoh_wire as wire
from tests.ros.plain_zenoh import IMAGE, STRING

# From rmw_zenoh's design document.
LISTENER = "@ros2_lv/0/aac3178e146ba6f1fc6e6a4085e77f21/0/0/NN/%/%/listener"
SUBSCRIPTION = (
    f"@ros2_lv/0/aac3178e146ba6f1fc6e6a4085e77f21/0/10/MS/%/%/listener/%chatter/{STRING}/::,10:,:,:,,"
)
TALKER = f"@ros2_lv/0/8b20917502ee955ac4476e0266340d5c/0/10/MP/%/%/talker/%chatter/{STRING}/::,7:,:,:,,"
# Captures of real nodes, published in the tests of the xblick project.
LYRICAL_CAMERA = (
    "@ros2_lv/77/1b98790c445491809533e78cc3304fd5/0/10/MP/%/%/cam2image/%lyrg%image_raw/"
    f"{IMAGE}/::2,10:,:,:,,/backends:cpu:"
)
JAZZY_TALKER = (
    f"@ros2_lv/87/78cf7f7f723020cd89f943acf3eb2710/0/11/MP/%/%/talker/%chatter/{STRING}/::,7:,:,:,,"
)
JAZZY_ATTACHMENT = bytes.fromhex("0300000000000000dca5f02d39ace8181031b1bb10e2fda68e3b7018e216540748")

CHATTER = Endpoint(0, True, "/chatter", "std_msgs/msg/String", STRING.split("/")[1], True, False, 7)
KEYS = wire.NodeKeys(0, "8b20917502ee955ac4476e0266340d5c", "/", "talker")


def test_keys_and_tokens_are_those_of_the_design_document():
    listener = wire.NodeKeys(0, "aac3178e146ba6f1fc6e6a4085e77f21", "/", "listener")
    subscription = dataclasses.replace(CHATTER, publishes=False, depth=10)
    assert KEYS.data_key(CHATTER) == f"0/chatter/{STRING}"
    assert (
        KEYS.data_key(dataclasses.replace(CHATTER, topic="/robot1/chatter")) == f"0/robot1/chatter/{STRING}"
    )
    assert listener.node_token() == LISTENER
    assert KEYS.endpoint_token(10, CHATTER) == TALKER
    assert listener.endpoint_token(10, subscription) == f"{SUBSCRIPTION}/backends:cpu:"
    assert wire.parse_token(SUBSCRIPTION).endpoint == subscription


@pytest.mark.parametrize(
    ("token", "gid"),
    [(TALKER, "eb85fa883b7846dc448a4501890ad062"), (LYRICAL_CAMERA, "3d71c655915d7801d6885bcb18590281")],
    ids=["talker", "lyrical"],
)
def test_a_gid_is_the_hash_of_the_whole_token(token, gid):
    assert wire.parse_token(token).gid.hex() == gid


def test_a_lyrical_publishers_token_is_understood():
    token = wire.parse_token(LYRICAL_CAMERA)
    assert (token.node_name, token.has_channels) == ("/cam2image", True)
    assert token.endpoint == Endpoint(
        0, True, "/lyrg/image_raw", "sensor_msgs/msg/Image", IMAGE.split("/")[1], True, False, 0
    )


def test_a_captured_attachment_is_read_and_written():
    attachment = wire.Attachment(3, 0x18E8AC392DF0A5DC, wire.gid_of(JAZZY_TALKER))
    assert wire.parse_attachment(JAZZY_ATTACHMENT) == attachment
    assert attachment.pack() == JAZZY_ATTACHMENT
    for wrong in (b"", JAZZY_ATTACHMENT[:-1], JAZZY_ATTACHMENT + bytes(44), bytes(33)):
        assert wire.parse_attachment(wrong) is None


@pytest.mark.parametrize(
    ("changes", "qos"),
    [
        ({"depth": 10}, "::,10:,:,:,,"),
        ({"depth": 5, "reliable": False}, "2::,5:,:,:,,"),
        ({"depth": 1, "transient_local": True}, ":1:,1:,:,:,,"),
        ({"depth": 42}, "::,:,:,:,,"),
        ({"depth": 0}, "::2,:,:,:,,"),
    ],
)
def test_qos_is_spelt_as_rmw_zenoh_spells_it(changes, qos):
    endpoint = dataclasses.replace(CHATTER, **changes)
    token = KEYS._replace(namespace="/a/b").endpoint_token(1, endpoint)
    assert token.endswith(f"/MP/%/%a%b/talker/%chatter/{STRING}/{qos}")
    assert wire.parse_token(token).endpoint == endpoint
    assert wire.parse_token(token).node_name == "/a/b/talker"


def test_policies_that_rosbuf_lacks_do_not_hide_an_endpoint():
    assert wire.parse_token(TALKER.replace("::,7:,:,:,,", "1:2:1,7:1,500:2,0:3,4,0")).endpoint == CHATTER


def test_nodes_services_and_cut_tokens_are_passed_over():
    cut = ["/".join(TALKER.split("/")[:count]) for count in range(13)]
    for token in (LISTENER, TALKER.replace("/MP/", "/SS/"), TALKER.replace(",7", ",x"), *cut):
        assert wire.parse_token(token) is None


@given(st.integers(0, len(TALKER)), st.integers(0, 8), st.text())
def test_no_damage_to_a_token_makes_the_parser_raise(start, length, text):
    token = wire.parse_token(TALKER[:start] + text + TALKER[start + length :])
    assert token is None or token.endpoint.depth >= 0


class Story:
    """What the layer above would be told."""

    def __init__(self):
        self.events = []
        self.roster = arrivals.Roster(self)
        self.sequencer = arrivals.Sequencer(
            self.roster.known, lambda sample: self.events.append((sample.cdr[0], sample.lost))
        )

    def appeared(self, remote):
        self.events.append(remote.host or "appeared")

    def left(self, gid):
        self.events.append("left")

    def token(self, token=TALKER):
        self.roster.add(wire.parse_token(token))
        self.sequencer.release(wire.gid_of(token))

    def samples(self, *sequences, token=TALKER, size=1):
        for sequence in sequences:
            self.sequencer.add(wire.Attachment(sequence, 0, wire.gid_of(token)), bytes([sequence]) * size, 0)


def test_samples_wait_for_their_token_and_may_follow_its_end():
    story = Story()
    story.samples(5, 6)
    story.token()
    story.roster.remove(wire.parse_token(TALKER))
    story.samples(7)
    assert story.events == ["appeared", (5, 0), (6, 0), "left", (7, 0)]


@pytest.mark.parametrize(("token", "lost"), [(TALKER, 2), (LYRICAL_CAMERA, 0)], ids=["kilted", "lyrical"])
def test_repeats_are_dropped_and_a_gap_is_a_loss_unless_channels_explain_it(token, lost):
    story = Story()
    story.token(token)
    story.samples(1, 1, 4, 2, 5, token=token)
    assert story.events == ["appeared", (1, 0), (4, lost), (5, 0)]


@pytest.mark.parametrize(("limit", "value"), [("MOST_HELD_SAMPLES", 2), ("MOST_HELD_BYTES", 200)])
def test_only_the_newest_are_held_and_the_rest_count_as_lost(monkeypatch, limit, value):
    monkeypatch.setattr(arrivals, limit, value)
    story = Story()
    story.samples(1, 2, 3, 4, 5, size=100)
    story.token()
    assert story.events == ["appeared", (4, 3), (5, 0)]


def test_unknown_and_departed_publishers_are_remembered_only_up_to_a_limit():
    story, tokens = Story(), [TALKER.replace("/10/", f"/{entity}/") for entity in range(1000)]
    for token in tokens:
        story.samples(1, token=token)
    for token in tokens:
        story.token(token)
        story.roster.remove(wire.parse_token(token))
    assert story.events.count((1, 0)) == arrivals.MOST_STRANGERS
    assert len(story.roster.known) == arrivals.MOST_DEPARTED


def test_samples_whose_token_never_comes_are_given_up():
    story = Story()
    story.samples(1)
    assert not story.sequencer.expire(arrivals.LONGEST_HOLD_SEC - 1)
    assert story.sequencer.expire(arrivals.LONGEST_HOLD_SEC + 1)
    story.token()
    assert story.events == ["appeared"]


def test_a_rosbuf_nodes_host_is_reported_whichever_token_comes_first():
    early, late = Story(), Story()
    early.token(KEYS.host_token("boot"))
    early.token()
    late.token()
    late.token(KEYS.host_token("boot"))
    assert (early.events, late.events) == (["boot"], ["appeared", "boot"])
