import contextlib
import os

import pytest


@pytest.fixture
def router(monkeypatch):
    """Makes zenoh the RMW of this process and its children, with a router of their own."""
    from tests.transport.rmw.plain_zenoh import Router, override  # the DDS tests do without zenoh

    with contextlib.closing(Router(os.environ["ROS_DOMAIN_ID"])) as running:
        monkeypatch.setenv("RMW_IMPLEMENTATION", "rmw_zenoh_cpp")
        monkeypatch.setenv("ZENOH_CONFIG_OVERRIDE", override([running.address], ["tcp/127.0.0.1:0"]))
        monkeypatch.delenv("ZENOH_SESSION_CONFIG_URI", raising=False)
        yield running
