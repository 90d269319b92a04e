import math
from types import SimpleNamespace

import pytest

from depth import throttle
from depth.throttle import PERIOD_SEC, ThrottledWarnings


@pytest.fixture
def told():
    return []


def test_each_kind_is_told_once_a_period_and_numbers_make_no_new_kind(told, monkeypatch):
    warn = ThrottledWarnings(told.append)
    for now, message in [(0, "step 1"), (1, "step 22"), (1, "no scale"), (PERIOD_SEC, "step 3")]:
        monkeypatch.setattr(throttle, "time", SimpleNamespace(monotonic=lambda now=now: now))
        warn(message)
    assert told == ["step 1", "no scale", "step 3"]


def test_a_flood_of_different_warnings_is_bounded(told, monkeypatch):
    monkeypatch.setattr(throttle, "PERIOD_SEC", math.inf)
    warn = ThrottledWarnings(told.append)
    for length in range(100):
        warn("x" * length)
    assert len(told) == 16
