import json
import subprocess
import sys

import pytest

import rosbuf
from rosbuf.msg import Image
from tests.remote import ROOT
from tests.support import frame, matched, until
from tests.transport.rmw.plain_zenoh import override
from tests.transport.rmw.zenoh_frames import numbers

pytestmark = pytest.mark.usefixtures("router")

FORK = """
import os, sys, rosbuf
from tests import support
node = rosbuf.Node("parent")
support.collect(node, "other")
publisher = support.matched(node)
if not os.fork():
    try:
        rosbuf.Node("child")
    except rosbuf.ClosedError as error:
        print(error)
    sys.exit()
assert os.wait()[1] == 0
publisher.publish(support.frame(1))
"""


def test_a_forked_child_is_told_to_spawn_and_its_exit_leaves_the_parent_connected(router):
    received = router.node("kilted").subscribe()
    command = [sys.executable, "-c", FORK]
    done = subprocess.run(command, capture_output=True, text=True, timeout=60, cwd=ROOT)
    assert done.returncode == 0, done.stderr
    assert "'spawn'" in done.stdout
    assert numbers(until(lambda: received)) == [1]


@pytest.fixture
def config_file(router, tmp_path, monkeypatch):
    """A file that makes nodes clients of the router, without timestamps."""
    config = {
        "mode": "client",
        "connect": {"endpoints": [router.address]},
        "scouting": {"multicast": {"enabled": False}},
    }
    (tmp_path / "session.json5").write_text(f"// a comment\n{json.dumps(config)}")
    monkeypatch.setenv("ZENOH_SESSION_CONFIG_URI", str(tmp_path / "session.json5"))
    monkeypatch.delenv("ZENOH_CONFIG_OVERRIDE")


@pytest.mark.usefixtures("config_file")
def test_overrides_apply_on_top_of_the_file_and_a_bad_one_is_named(router, nodes, monkeypatch, caplog):
    monkeypatch.setenv("ZENOH_CONFIG_OVERRIDE", 'no/such/key=1;mode=unquoted;id="abc123";')
    peer = router.node("kilted")
    received = peer.subscribe()
    matched(nodes()).publish(frame(1))
    assert numbers(until(lambda: received)) == [1]
    assert "/abc123/" in until(lambda: peer.tokens("MP", "/frames"))[0]
    assert not peer.session.info.peers_zid()
    assert "'no/such/key=1'" in caplog.text
    assert "'mode=unquoted'" in caplog.text


@pytest.mark.usefixtures("config_file")
def test_latching_that_the_configuration_rules_out_is_an_error_with_the_cure(nodes):
    qos = rosbuf.QoSProfile(
        durability=rosbuf.DurabilityPolicy.TRANSIENT_LOCAL, reliability=rosbuf.ReliabilityPolicy.BEST_EFFORT
    )
    with pytest.raises(rosbuf.ConfigurationError, match=r"/frames.*timestamping"):
        nodes().create_publisher(Image, "frames", qos)


@pytest.mark.parametrize("content", [None, "{mode:", "{no_such_key: 1}"])
def test_a_missing_or_broken_file_is_an_error_that_names_it(nodes, monkeypatch, tmp_path, content):
    if content:
        (tmp_path / "mine.json5").write_text(content)
    monkeypatch.setenv("ZENOH_SESSION_CONFIG_URI", str(tmp_path / "mine.json5"))
    with pytest.raises(rosbuf.ConfigurationError, match=r"ZENOH_SESSION_CONFIG_URI.*mine\.json5"):
        nodes()


def test_a_port_in_use_is_an_error_that_names_it(router, nodes, monkeypatch):
    monkeypatch.setenv("ZENOH_CONFIG_OVERRIDE", override([], [router.address]))
    with pytest.raises(rosbuf.ConfigurationError, match=f"{router.address}.*only one can listen"):
        nodes()
